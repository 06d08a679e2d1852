//! Einsum and Det. The recorded answers are NumPy's.

use crate::recorded::*;
use crate::sketch::Attr::Text;
use crate::sketch::*;

#[test]
fn einsum_contracts_broadcasts_and_takes_diagonals() {
    let inputs = [wave(&[2, 3], 1), wave(&[3, 4], 2), wave(&[4, 2], 3)];
    check(
        "Einsum",
        &[("equation", Text("ij,jk,kl->li"))],
        &inputs,
        &[real(&[2, 2], &[2.2188, 3.2812, -0.2188, -0.3438])],
    );
    let inputs = [wave(&[2, 1, 2, 3], 1), wave(&[2, 3], 2)];
    check(
        "Einsum",
        &[("equation", Text("...ij, ...j"))],
        &inputs,
        &[real(&[2, 2, 2], &[-1.1875, -2.6875, -0.3125, -0.3125, -1.1875, 0., -0.4375, 0.25])],
    );
    let inputs = [wave(&[2, 3, 3], 1)];
    check("Einsum", &[("equation", Text("bii->b"))], &inputs, &[real(&[2], &[1., -0.25])]);
    let inputs = [wave(&[2, 3], 1)];
    check(
        "Einsum",
        &[("equation", Text("bA"))],
        &inputs,
        &[real(&[3, 2], &[-0.25, -1.25, 0.75, 1.25, -0.5, -1.])],
    );
    let inputs = [wave(&[2], 1), wave(&[], 2), wave(&[2], 3)];
    check("Einsum", &[("equation", Text("i,,j->ij"))], &inputs, &[real(&[2, 2], &[0.1875, 0., -0.5625, 0.])]);
    let inputs = [wave(&[2, 3], 1), wave(&[2, 1], 2)];
    check("Einsum", &[("equation", Text("ij,ij->i"))], &inputs, &[real(&[2], &[0., 1.])]);
    let inputs = [wave(&[2, 0], 1), wave(&[0, 1], 2)];
    check("Einsum", &[("equation", Text("ij,jk"))], &inputs, &[real(&[2, 1], &[0., 0.])]);
}

#[test]
fn einsum_refuses_an_equation_that_does_not_fit() {
    let inputs = [wave(&[2], 1)];
    refuse("Einsum", &[("equation", Text("ij"))], &inputs, ErrorKind::Model, "does not fit shape");
    let inputs = [wave(&[2], 1)];
    refuse("Einsum", &[("equation", Text("i->j"))], &inputs, ErrorKind::Model, "no input has");
    let inputs = [wave(&[2], 1), wave(&[3], 2)];
    refuse("Einsum", &[("equation", Text("i,i"))], &inputs, ErrorKind::Model, "sizes 2 and 3");
    refuse("Einsum", &[("equation", Text("ii->i"))], &[wave(&[1, 3], 1)], ErrorKind::Model, "no diagonal");
}

#[test]
fn determinants_need_pivots_and_may_be_zero() {
    let inputs = [real(&[2, 2, 2], &[0., 1., 2., 0., 0., 1., 0., 3.])];
    check("Det", &[], &inputs, &[real(&[2], &[-2., 0.])]);
    let inputs = [wave(&[2, 5, 5], 1)];
    check("Det", &[], &inputs, &[real(&[2], &[-0.8271, 0.4727])]);
    let inputs = [wave(&[0, 0], 2)];
    check("Det", &[], &inputs, &[real(&[], &[1.])]);
    let inputs = [wave(&[2, 3], 1)];
    refuse("Det", &[], &inputs, ErrorKind::Model, "not square");
}
