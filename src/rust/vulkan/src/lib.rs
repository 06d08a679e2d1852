pub struct Device;
impl Device {
    pub fn is_software(&self) -> bool {
        true
    }
}
