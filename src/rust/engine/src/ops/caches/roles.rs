//! Follows the axis that grows with a cache through the nodes between the cache and its attention.
//!
//! Such a node is lowered with the stand-in length, and the end of that axis holds junk. That is sound while each
//! position along it stays apart from the others, until attention sums over the true length.

use super::links::integer_attribute;
use crate::graph::Attribute;
use crate::lower::Value;
use crate::ops::node::Node;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// Nothing about it depends on the length, but for data that is computed at each run.
    #[default]
    Steady,
    /// The prelude gives it.
    Prelude,
    Growing {
        axis: usize,
        kind: Kind,
    },
}

/// Where a growing value comes from. A value that combines several has the last of their kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Mask,
    Cache,
    Scores,
    Weights,
}

/// Each element of their output depends on the inputs at its own position alone, and none is ever refused.
const ELEMENT_WISE: &str = "Abs Add And Cast Clip Div Equal Exp Greater GreaterOrEqual Identity IsInf IsNaN Less \
    LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Relu Sigmoid Sign Sqrt Sub Sum Tanh Where Xor";

/// A node that has been lowered, and that reads a growing value.
pub struct Lowered<'a> {
    pub node: &'a Node<'a>,
    /// Of each input.
    pub roles: &'a [Role],
    pub first_output: &'a Value,
}

impl Lowered<'_> {
    /// The role of each output, or `None` if the junk could reach a result.
    pub fn output_roles(&self) -> Option<Vec<Role>> {
        let node = self.node.node;
        let role = match (node.domain.as_str(), node.origin.op.as_str()) {
            ("", "Attention") => return self.attention(&[3], [4, 5]),
            ("com.microsoft", "MultiHeadAttention") => return self.attention(&[4, 5], [6, 7]),
            ("com.microsoft", "GroupQueryAttention") => return self.attention(&[10], [3, 4]),
            ("", "Concat") => self.roles.first().copied().filter(|_| self.only_caches_grow(&[]))?,
            ("", "Reshape" | "Unsqueeze" | "Squeeze") => self.reshaped()?,
            ("", "Transpose") => self.transposed()?,
            ("", "Expand") => self.element_wise(1)?,
            ("", "MatMul") => self.product()?,
            ("", "Softmax") => self.softmax()?,
            ("", op) if ELEMENT_WISE.split(' ').any(|name| name == op) => {
                self.element_wise(self.roles.len())?
            }
            _ => return None,
        };
        Some(vec![role])
    }

    fn input(&self, index: usize) -> Option<&Value> {
        self.node.optional(index).ok().flatten()
    }

    /// The growing axis of an input, counted from its last, and its kind.
    fn growing(&self, index: usize) -> Option<(usize, Kind)> {
        let &Role::Growing { axis, kind } = self.roles.get(index)? else { return None };
        Some((self.input(index)?.rank() - 1 - axis, kind))
    }

    fn output_along(&self, from_last: usize, kind: Kind) -> Option<Role> {
        Some(Role::Growing { axis: self.first_output.rank().checked_sub(1 + from_last)?, kind })
    }

    fn only_caches_grow(&self, others: &[usize]) -> bool {
        let may_grow = |index: &usize| self.node.is_cache(*index) || others.contains(index);
        (0..self.roles.len()).filter(|index| !may_grow(index)).all(|index| self.growing(index).is_none())
    }

    /// The first `count` inputs broadcast against one another.
    fn element_wise(&self, count: usize) -> Option<Role> {
        let (from_last, _) = (0..count).find_map(|index| self.growing(index))?;
        let mut kind = Kind::Mask;
        for index in 0..self.roles.len() {
            let size = self.input(index)?.shape().iter().nth_back(from_last).copied().unwrap_or(1);
            match self.growing(index) {
                Some((own, own_kind)) if own == from_last && index < count => kind = kind.max(own_kind),
                None if size == 1 || index >= count => {}
                _ => return None,
            }
        }
        self.output_along(from_last, kind)
    }

    /// The axis must stay whole, with as many elements before it.
    fn reshaped(&self) -> Option<Role> {
        let Role::Growing { axis, kind } = self.roles[0] else { return None };
        let before = |shape: &[usize], axis: usize| (shape[..axis].iter().product::<usize>(), shape[axis]);
        let wanted = before(self.input(0)?.shape(), axis);
        let shape = self.first_output.shape();
        let axis = (0..shape.len()).find(|&axis| before(shape, axis) == wanted)?;
        self.only_caches_grow(&[0]).then_some(Role::Growing { axis, kind })
    }

    fn transposed(&self) -> Option<Role> {
        let Role::Growing { axis, kind } = self.roles[0] else { return None };
        let rank = self.first_output.rank() as i64;
        let axis = match self.node.node.attribute("perm") {
            Some(Attribute::Ints(order)) => {
                order.iter().position(|from| from.rem_euclid(rank) == axis as i64)?
            }
            _ => rank as usize - 1 - axis,
        };
        Some(Role::Growing { axis, kind })
    }

    /// Queries times keys, or weights times values. The passes must fuse the two, or the plan is given up.
    fn product(&self) -> Option<Role> {
        let are_matrices = self.input(0)?.rank() > 1 && self.input(1)?.rank() > 1;
        match (self.growing(0), self.growing(1).filter(|_| are_matrices)?) {
            (None, (0, Kind::Cache)) => self.output_along(0, Kind::Scores),
            (Some((0, Kind::Weights)), (1, Kind::Cache)) => Some(Role::Steady),
            _ => None,
        }
    }

    fn softmax(&self) -> Option<Role> {
        let usual = if self.node.opset() >= 13 { -1 } else { 1 };
        let axis = self.first_output.axis(integer_attribute(self.node.node, "axis").unwrap_or(usual)).ok()?;
        let is_over_keys = axis + 1 == self.first_output.rank() && self.growing(0)? == (0, Kind::Scores);
        is_over_keys.then_some(Role::Growing { axis, kind: Kind::Weights })
    }

    /// An attention operator, whose masks may grow along their last axis.
    fn attention(&self, masks: &[usize], pasts: [usize; 2]) -> Option<Vec<Role>> {
        let has_caches = self.node.is_cache(pasts[0]);
        let tokens = |index: usize| self.input(index).and_then(|x| x.shape().iter().nth_back(1).copied());
        let keys = match has_caches {
            true => tokens(pasts[0])? + tokens(1).or(tokens(0))?,
            false => self.sees_whole_caches(pasts).then(|| tokens(1))??,
        };
        let covers_keys = |&mask: &usize| match self.growing(mask) {
            Some(growing) => {
                growing == (0, Kind::Mask) && self.input(mask).is_some_and(|x| x.shape().ends_with(&[keys]))
            }
            None => self.input(mask).is_none_or(|x| x.rank() > 1 && x.shape().ends_with(&[1])),
        };
        let may_grow = [masks, if has_caches { &[] } else { &[1, 2] }].concat();
        let present = Role::Growing { axis: 2, kind: Kind::Cache };
        (masks.iter().all(covers_keys) && self.only_caches_grow(&may_grow))
            .then(|| vec![Role::Steady, present, present])
    }

    /// Whether its keys and values are caches that other nodes extended, and only a mask hides any.
    fn sees_whole_caches(&self, pasts: [usize; 2]) -> bool {
        let is_cache = |index| {
            self.growing(index) == Some((1, Kind::Cache)) && self.input(index).is_some_and(|x| x.rank() == 4)
        };
        let is = |name, usual| integer_attribute(self.node.node, name).unwrap_or(usual) == usual;
        is_cache(1)
            && is_cache(2)
            && (pasts[0]..self.roles.len()).all(|index| self.input(index).is_none())
            && is("is_causal", 0)
            && is("unidirectional", 0)
            && is("left_window_size", -1)
            && is("right_window_size", -1)
    }
}
