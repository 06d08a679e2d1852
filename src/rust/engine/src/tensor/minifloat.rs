//! The floats of 4 to 16 bits: rounding to them, and their bit patterns.

use super::DType;

/// What a format keeps besides finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Specials {
    /// The top exponent holds the infinities and NaN.
    Ieee,
    /// All ones is NaN.
    TopIsNan,
    /// The pattern of negative zero is NaN.
    MinusZeroIsNan,
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Minifloat {
    exponent_bits: u32,
    pub mantissa_bits: u32,
    bias: i32,
    /// The greatest finite value.
    pub max: f64,
    specials: Specials,
}

impl Minifloat {
    pub(super) fn of(dtype: DType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, max, specials) = match dtype {
            DType::F16 => (5, 10, 15, 65504.0, Specials::Ieee),
            DType::BF16 => (8, 7, 127, f32::from_bits(0x7f7f_0000).into(), Specials::Ieee),
            DType::F8E4M3 => (4, 3, 7, 448.0, Specials::TopIsNan),
            DType::F8E4M3Uz => (4, 3, 8, 240.0, Specials::MinusZeroIsNan),
            DType::F8E5M2 => (5, 2, 15, 57344.0, Specials::Ieee),
            DType::F8E5M2Uz => (5, 2, 16, 57344.0, Specials::MinusZeroIsNan),
            DType::F4E2M1 => (2, 1, 1, 6.0, Specials::None),
            DType::F6E2M3 => (2, 3, 1, 7.5, Specials::None),
            DType::F6E3M2 => (3, 2, 3, 28.0, Specials::None),
            DType::F8E8M0 => (8, 0, 127, power_of_two(127), Specials::TopIsNan),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, max, specials })
    }

    /// float8e8m0 is a bare exponent: it has no sign, no zero and no subnormals.
    fn is_scale(self) -> bool {
        self.mantissa_bits == 0
    }

    /// The exponent of the least normal number.
    pub fn min_exponent(self) -> i32 {
        i32::from(!self.is_scale()) - self.bias
    }

    /// What a magnitude past `max` becomes.
    pub fn overflow(self) -> f64 {
        match self.specials {
            Specials::Ieee => f64::INFINITY,
            Specials::None => self.max,
            _ => f64::NAN,
        }
    }

    fn exponent_of(self, x: f64) -> i32 {
        (((x.to_bits() >> 52) & 0x7ff) as i32 - 1023).clamp(self.min_exponent(), 1000)
    }

    /// The nearest value of the format, with ties to even.
    pub fn round(self, x: f64) -> f64 {
        let quantum = power_of_two(self.exponent_of(x) - self.mantissa_bits as i32);
        match (x / quantum).round_ties_even() * quantum {
            y if y.abs() > self.max => self.overflow().copysign(x),
            y if y == 0.0 && self.specials == Specials::MinusZeroIsNan => 0.0,
            y => y,
        }
    }

    pub fn decode(self, bits: u64) -> f64 {
        let sign = 1 << (self.exponent_bits + self.mantissa_bits);
        let exponent = ((bits & (sign - 1)) >> self.mantissa_bits) as i32;
        let mantissa = bits & ((1 << self.mantissa_bits) - 1);
        let magnitude = match self.specials {
            Specials::Ieee if exponent == (1 << self.exponent_bits) - 1 => {
                if mantissa == 0 {
                    f64::INFINITY
                } else {
                    f64::NAN
                }
            }
            Specials::TopIsNan if bits & (sign - 1) == sign - 1 => f64::NAN,
            Specials::MinusZeroIsNan if bits == sign => f64::NAN,
            _ => {
                let leading = u64::from(exponent > 0 || self.is_scale()) << self.mantissa_bits;
                let exponent = (exponent - self.bias).max(self.min_exponent());
                (leading + mantissa) as f64 * power_of_two(exponent - self.mantissa_bits as i32)
            }
        };
        if bits & sign == 0 { magnitude } else { -magnitude }
    }

    /// The bits of a value that the format holds.
    pub fn encode(self, x: f64) -> u64 {
        let sign = 1 << (self.exponent_bits + self.mantissa_bits);
        let magnitude = if x.is_nan() {
            return if matches!(self.specials, Specials::Ieee | Specials::TopIsNan) {
                sign - 1
            } else {
                sign
            };
        } else if x.is_infinite() {
            sign - (1 << self.mantissa_bits)
        } else {
            let exponent = self.exponent_of(x);
            let significand = (x.abs() / power_of_two(exponent - self.mantissa_bits as i32)) as u64;
            let binades = (exponent - self.min_exponent()) as u64;
            ((binades << self.mantissa_bits) + significand).saturating_sub(self.is_scale().into())
        };
        if x.is_sign_negative() && !self.is_scale() { sign | magnitude } else { magnitude }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::DType::*;

    #[test]
    fn every_pattern_survives_a_round_trip() {
        for dtype in [F16, BF16, F8E4M3, F8E4M3Uz, F8E5M2, F8E5M2Uz, F4E2M1, F6E2M3, F6E3M2, F8E8M0] {
            let format = dtype.minifloat().unwrap();
            for bits in (0..1 << dtype.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.round(format.decode(bits))), bits, "{dtype}");
            }
        }
    }

    #[test]
    fn rounding_follows_ieee_754() {
        let cases = [
            (F16, 2049.0, 2048.0),
            (F16, 2051.0, 2052.0),
            (F16, 65519.0, 65504.0),
            (F16, 65520.0, f64::INFINITY),
            (F16, 4e-8, 2f64.powi(-24)),
            (BF16, 257.0, 256.0),
            (F8E4M3, 464.0, 448.0),
            (F4E2M1, -100.0, -6.0),
            (F4E2M1, 0.75, 1.0),
            (F6E2M3, 0.19, 0.25),
            (F6E2M3, 9.0, 7.5),
            (F6E3M2, 22.0, 24.0),
        ];
        for (dtype, x, expected) in cases {
            assert_eq!(dtype.minifloat().unwrap().round(x), expected, "{dtype} {x}");
        }
    }
}
