//! Where an image lies in its frame. The roundings are torchvision's, since one pixel's shift changes every value.

#[derive(Clone, Copy)]
pub enum Fit {
    /// Covers a frame that is larger by this fraction, and shows the centre.
    Crop(f64),
    Stretch,
    /// Shows all of the image, centred.
    Letterbox,
}

/// The `source` pixels of an axis become `resized`, of which the first lies at `offset` in the frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub source: usize,
    pub resized: usize,
    pub offset: isize,
}

impl Fit {
    pub(super) fn place(self, source: [usize; 2], frame: [usize; 2]) -> [Axis; 2] {
        let target = match self {
            // 224 / (224 / 232) is a hair under 232.
            Self::Crop(fraction) => frame.map(|size| (size as f64 / fraction + 1e-6) as usize),
            Self::Stretch | Self::Letterbox => frame,
        };
        let most_enlarged = usize::from(target[1] * source[0] > target[0] * source[1]);
        [0, 1].map(|axis| {
            let scaled_as = |lead: usize| (source[axis] * target[lead]) as f64 / source[lead] as f64;
            let spare = |resized: usize| (frame[axis] as f64 - resized as f64) / 2.0;
            let (resized, offset) = match self {
                Self::Stretch => (frame[axis], 0.0),
                Self::Crop(_) => {
                    let resized = scaled_as(most_enlarged) as usize;
                    (resized, spare(resized).round_ties_even())
                }
                Self::Letterbox => {
                    let resized = (scaled_as(1 - most_enlarged).round_ties_even() as usize).max(1);
                    (resized, spare(resized).floor())
                }
            };
            Axis { source: source[axis], resized, offset: offset as isize }
        })
    }
}
