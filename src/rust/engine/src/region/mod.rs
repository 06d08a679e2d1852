//! Region-restricted convolution without a model file: each pass as a model of one node, and their benchmark.

mod bench;

pub use bench::{Benchmark, Measurement};

use crate::Result;
use crate::onnx::proto::attribute_proto::AttributeType;
use crate::onnx::proto::{AttributeProto, NodeProto};
pub use crate::program::Pass;
pub use crate::session::one_node::OUTPUT;
use crate::session::one_node::one_node;
use crate::session::{Options, Session};
use crate::tensor::{Nested, Tensor};

/// The node's inputs. The first two are `x` and `w`, `grad` and `w`, or `x` and `grad`.
pub const INPUTS: [&str; 5] = ["first", "second", "region_in", "region_out", "bias"];

/// Conv's attributes, for the rows and the columns.
#[derive(Clone, Debug)]
pub struct RegionConv {
    pub groups: usize,
    pub kernel: [usize; 2],
    /// Top, left, bottom and right. `None` is ONNX's `SAME_UPPER`.
    pub pads: Option<[usize; 4]>,
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
}

impl RegionConv {
    /// A session for one pass, and its inputs. `operands` are in the order of [`INPUTS`].
    pub fn prepare(
        &self,
        pass: Pass,
        operands: [Option<Tensor>; 5],
        options: Options,
    ) -> Result<(Session, Vec<(String, Nested)>)> {
        let attribute = |name: &str, kind: AttributeType| AttributeProto {
            name: Some(name.into()),
            r#type: Some(kind.into()),
            ..Default::default()
        };
        let sizes = |name, sizes: &[usize]| AttributeProto {
            ints: sizes.iter().map(|&size| size as i64).collect(),
            ..attribute(name, AttributeType::Ints)
        };
        let same = AttributeProto {
            s: Some(b"SAME_UPPER"[..].into()),
            ..attribute("auto_pad", AttributeType::String)
        };
        let op = match pass {
            Pass::Forward => "RegionConv",
            Pass::Input => "RegionConvGradInput",
            Pass::Filter => "RegionConvGradFilter",
        };
        let name =
            |(name, operand): (&&str, &Option<Tensor>)| if operand.is_some() { name } else { "" }.into();
        let node = NodeProto {
            op_type: Some(op.into()),
            domain: Some("vulkonnx".into()),
            input: INPUTS.iter().zip(&operands).map(name).collect(),
            attribute: vec![
                AttributeProto { i: Some(self.groups as i64), ..attribute("group", AttributeType::Int) },
                sizes("kernel_shape", &self.kernel),
                sizes("strides", &self.strides),
                sizes("dilations", &self.dilations),
                self.pads.map_or(same, |pads| sizes("pads", &pads)),
            ],
            ..Default::default()
        };
        let given = INPUTS.into_iter().zip(operands).filter_map(|(name, x)| Some((name.into(), x?.into())));
        Ok((one_node(node, options)?, given.collect()))
    }
}
