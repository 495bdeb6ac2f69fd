//! Exact numbers, and the floats that stand for them.

use super::number::Written;
use super::{DecimalMark, Value};

/// The most digits that a decimal holds.
pub(crate) const MAX_DIGITS: u8 = 38;

/// The most digits that a float is sure to give back.
const FLOAT_DIGITS: i32 = 15;

pub(super) const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let (mut powers, mut at) = ([1; MAX_DIGITS as usize + 1], 1);
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// Those that a float holds exactly.
pub(super) const FLOAT_POWERS: [f64; 23] = {
    let (mut powers, mut at) = ([1.0; 23], 1);
    while at < powers.len() {
        powers[at] = POWERS_OF_TEN[at] as f64;
        at += 1;
    }
    powers
};

/// `digits × 10^exponent`, with no trailing zero in `digits`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Exact {
    digits: i128,
    exponent: i32,
}

#[inline]
fn digit_count(digits: i128) -> i32 {
    match u64::try_from(digits.unsigned_abs()) {
        Ok(small) => small.checked_ilog10().map_or(0, |log| log as i32 + 1),
        Err(_) => POWERS_OF_TEN.partition_point(|power| *power as u128 <= digits.unsigned_abs()) as i32,
    }
}

/// `digits` with so many zeros after them, unless that is more than a decimal holds.
///
/// Counting digits is far quicker than a checked product of 128 bits.
#[inline]
pub(super) fn shifted(digits: i128, zeros: usize) -> Option<i128> {
    let is_small = digits.unsigned_abs() < 10_u128.pow(19) && zeros <= 19;
    let fits = is_small || digit_count(digits) as usize + zeros <= MAX_DIGITS.into();
    fits.then(|| digits * POWERS_OF_TEN[zeros])
}

impl Exact {
    #[inline]
    pub(super) fn new(digits: i128, mut exponent: i32) -> Self {
        let Ok(mut small) = i64::try_from(digits) else { return Self::of_wide(digits, exponent) };
        if small == 0 {
            return Self { digits, exponent: 0 };
        }
        while small % 10 == 0 {
            (small, exponent) = (small / 10, exponent + 1);
        }
        Self { digits: small.into(), exponent }
    }

    fn of_wide(digits: i128, mut exponent: i32) -> Self {
        let mut magnitude = digits.unsigned_abs();
        // Signed division of 128 bits is a slow call, and nearly all numbers soon fit in 64.
        while magnitude.is_multiple_of(10) {
            if let Ok(small) = i64::try_from(magnitude) {
                return Self::new((small * digits.signum() as i64).into(), exponent);
            }
            (magnitude, exponent) = (magnitude / 10, exponent + 1);
        }
        Self { digits: (magnitude as i128).wrapping_mul(digits.signum()), exponent }
    }

    /// A number's exact value. A float stands for the shortest decimal that gives it back.
    #[inline(always)]
    pub(crate) fn of(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Integer(number) => Some(Self::new(number.into(), 0)),
            Value::Decimal(digits, scale) => Some(Self::new(digits, -i32::from(scale))),
            Value::Float(number) => Self::of_float(number),
            _ => None,
        }
    }

    #[inline]
    fn of_float(number: f64) -> Option<Self> {
        const PLACES: usize = 4;
        let digits = (number * FLOAT_POWERS[PLACES] + 0.5_f64.copysign(number)) as i64;
        if digits.unsigned_abs() < 10_u64.pow(FLOAT_DIGITS as u32) && digits as f64 / FLOAT_POWERS[PLACES] == number {
            return Some(Self::new(digits.into(), -(PLACES as i32)));
        }
        Self::of_long_float(number)
    }

    fn of_long_float(number: f64) -> Option<Self> {
        // Stored spellings are those of `std`. Ryū is quicker, but can break a tie between two shortest ones the
        // other way. Only a float with few binary places can be in such a tie.
        let bits = number.to_bits();
        let places = 1075 - (bits >> 52 & 0x7ff) as i32 - (bits | 1 << 52).trailing_zeros() as i32;
        match number.is_finite() && places > 26 {
            true => Self::of_scientific(ryu::Buffer::new().format_finite(number)),
            false => Self::of_scientific(&format!("{number:e}")),
        }
    }

    /// A float to so many significant digits.
    pub(crate) fn rounded(number: f64, digits: usize) -> Option<Self> {
        Self::of_scientific(&format!("{number:.*e}", digits.saturating_sub(1)))
    }

    fn of_scientific(text: &str) -> Option<Self> {
        Written::parse(text)?.read(DecimalMark::Point)
    }

    /// Its digits, and the power of ten that they are multiplied by.
    #[inline]
    pub(crate) fn parts(self) -> (i128, i32) {
        (self.digits, self.exponent)
    }

    #[inline]
    pub(crate) fn significant_digits(self) -> i32 {
        digit_count(self.digits)
    }

    /// The nearest float, if one operation on two exact floats gives it.
    #[inline]
    fn short_float(self) -> Option<f64> {
        let digits = i64::try_from(self.digits).ok().filter(|digits| digits.unsigned_abs() < 10_u64.pow(15))? as f64;
        let power = FLOAT_POWERS.get(self.exponent.unsigned_abs() as usize)?;
        Some(if self.exponent < 0 { digits / power } else { digits * power })
    }

    fn nearest_float(self) -> Option<f64> {
        let mut text = String::with_capacity(56);
        match i64::try_from(self.digits) {
            Ok(small) => text.push_str(itoa::Buffer::new().format(small)),
            Err(_) => text.push_str(itoa::Buffer::new().format(self.digits)),
        }
        text.push('e');
        text.push_str(itoa::Buffer::new().format(self.exponent));
        text.parse().ok()
    }

    /// A float that is near it.
    #[inline]
    pub(crate) fn approximate(self) -> f64 {
        self.short_float().unwrap_or_else(|| self.digits as f64 * 10_f64.powi(self.exponent))
    }

    #[inline]
    pub(crate) fn whole_digits(self) -> i32 {
        (self.significant_digits() + self.exponent).max(0)
    }

    /// Whether it is more than 1, or less than -1.
    #[inline]
    pub(crate) fn is_above_one(self) -> bool {
        self.whole_digits() > 0 && (self.digits.unsigned_abs(), self.exponent) != (1, 0)
    }

    /// The digits when `scale` of them follow the point, if none is lost.
    #[inline]
    pub(crate) fn scaled(self, scale: u8) -> Option<i128> {
        shifted(self.digits, usize::try_from(self.exponent + i32::from(scale)).ok()?)
    }

    /// The float that gives these digits back, if there is one.
    #[inline]
    pub(crate) fn float(self) -> Option<f64> {
        self.short_float().or_else(|| {
            let (float, digits) = (self.nearest_float()?, self.significant_digits());
            let is_short = digits <= FLOAT_DIGITS && float.is_normal();
            let is_exact =
                is_short || Self::of_float(float) == Some(self) || Self::rounded(float, digits as usize) == Some(self);
            is_exact.then_some(float)
        })
    }

    /// The float that is spelt with the same digits, if there is one.
    #[inline]
    pub(crate) fn spelt_float(self) -> Option<f64> {
        self.short_float().or_else(|| {
            let float = (self.significant_digits() <= 17).then(|| self.nearest_float())??;
            (Self::of_float(float) == Some(self)).then_some(float)
        })
    }

    /// Whether a float has room for its digits.
    #[inline]
    pub(crate) fn fits_float(self) -> bool {
        self.digits.unsigned_abs() < 10_u128.pow(FLOAT_DIGITS as u32) || self.spelt_float().is_some()
    }

    /// The narrowest value that holds it.
    #[inline]
    pub(crate) fn value(self) -> Option<Value<'static>> {
        let scale = (-self.exponent).max(0);
        if self.whole_digits() + scale > MAX_DIGITS.into() {
            return self.float().map(Value::Float);
        }
        let digits = self.scaled(scale as u8)?;
        Some(match i64::try_from(digits) {
            Ok(whole) if scale == 0 => Value::Integer(whole),
            _ => Value::Decimal(digits, scale as u8),
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_float_has_the_digits_that_std_gives_it() {
        let mut random = rand::rngs::StdRng::seed_from_u64(3);
        for round in 0..60_000 {
            let whole = random.random::<u64>() >> random.random_range(11..60);
            let number = match round % 3 {
                0 => f64::from_bits(random.random()),
                1 => whole as f64 / 2_f64.powi(random.random_range(0..70)),
                _ => whole as f64 / -FLOAT_POWERS[random.random_range(0..9)],
            };
            let exact = Exact::of_float(number);
            assert_eq!(exact, Exact::of_scientific(&format!("{number:e}")), "{number}");
            assert_eq!(exact.and_then(Exact::spelt_float), exact.map(|_| number));
        }
    }

    #[test]
    fn wide_numbers_lose_only_their_zeros() {
        assert_eq!(Exact::new(-1234 * 10_i128.pow(30), -2).parts(), (-1234, 28));
        assert_eq!(Exact::new(10_i128.pow(37) + 10, 0).parts(), (10_i128.pow(36) + 1, 1));
        assert_eq!(Exact::new(i128::MIN, 0).parts(), (i128::MIN, 0));
        assert_eq!([shifted(9, 37), shifted(10, 37), shifted(1, 400)], [Some(9 * 10_i128.pow(37)), None, None]);
    }
}
