//! Gathers the WGSL templates that each family lists. A launch, and an `#include`, name one by its file alone.

use super::{attention, elementwise, indexing, matrices, product, recurrent, reduce, region, sliding};

pub struct Template {
    pub name: &'static str,
    /// From `gpu/`.
    pub folder: &'static str,
    pub text: &'static str,
}

/// Takes each folder, with the names of its files.
macro_rules! templates {
    ($($folder:literal: [$($name:ident)*])*) => {
        &[$($(Template {
            name: stringify!($name),
            folder: $folder,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/gpu/", $folder, "/", stringify!($name), ".wgsl")),
        },)*)*]
    };
}
pub(super) use templates;

const SHARED: &[Template] = templates! {
    "launch": [bindings each epilogue math]
    "weights": [codes scales]
};

pub fn all() -> impl Iterator<Item = &'static Template> {
    let lists = [
        SHARED,
        attention::TEMPLATES,
        elementwise::TEMPLATES,
        indexing::TEMPLATES,
        matrices::TEMPLATES,
        product::TEMPLATES,
        recurrent::TEMPLATES,
        reduce::TEMPLATES,
        region::TEMPLATES,
        sliding::TEMPLATES,
    ];
    lists.into_iter().flatten()
}
