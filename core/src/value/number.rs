//! The ways people write numbers.

use super::currency::currency;
use super::exact::{Exact, shifted};
use super::{DecimalMark, is_guid};
use crate::names::trim;

/// A number as programs write it, such as `-12.50`: only digits, with perhaps a minus sign and a point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bare {
    pub digits: i64,
    /// How many of them follow the point.
    pub places: u8,
}

impl Bare {
    #[inline(always)]
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (negative, figures) = match text.as_bytes() {
            [b'-', figures @ ..] => (true, figures),
            figures => (false, figures),
        };
        if !(1..=24).contains(&figures.len()) {
            return None;
        }
        let (mut digits, mut places) = (0, 0);
        for (at, byte) in figures.iter().enumerate() {
            match byte {
                b'0'..=b'9' if digits < 10_i64.pow(17) => digits = digits * 10 + i64::from(byte - b'0'),
                b'.' if places == 0 && at > 0 && at + 1 < figures.len() => places = (figures.len() - at - 1) as u8,
                _ => return None,
            }
        }
        Some(Self { digits: if negative { -digits } else { digits }, places })
    }

    #[inline]
    pub(crate) fn exact(self) -> Exact {
        Exact::new(self.digits.into(), -i32::from(self.places))
    }

    /// About its value with a decimal point and with a decimal comma, as [`Written::read`] takes it.
    #[inline]
    pub(super) fn figures(self) -> Option<[Option<f64>; 2]> {
        let power = super::exact::FLOAT_POWERS.get(usize::from(self.places))?;
        match self.places {
            0 => Some([Some(self.digits as f64); 2]),
            3 => None,
            _ => Some([Some(self.digits as f64 / power), None]),
        }
    }
}

/// Text in the shape of a number, before the decimal mark is known.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Written<'a> {
    figures: &'a str,
    negative: bool,
    exponent: i32,
    bare: Option<Bare>,
    /// A currency or percent sign.
    pub unit: Option<&'a str>,
    /// Whether it is more likely a code, such as `007`, `2E10` or `+4420794600`, whose spelling matters.
    pub code_like: bool,
    /// Whether it is only digits, perhaps after a sign.
    pub is_plain: bool,
    pub is_scientific: bool,
    /// Whether its currency is in letters, as in `5 EUR`, or it is an accountant's zero, `£-`.
    pub is_worded: bool,
}

fn is_sign(c: char) -> bool {
    matches!(c, '-' | '\u{2212}' | '+' | '(' | ')')
}

/// The unit on one side of a number, if there is one. `None` if anything else is there.
fn unit_in(side: &str) -> Option<Option<&str>> {
    match side.trim_matches(|c: char| is_sign(c) || c.is_whitespace()) {
        "" => Some(None),
        "%" => Some(Some("%")),
        word => currency(word).map(Some),
    }
}

/// Whether it is a whole number as Excel shows one that is too long for its cell, such as `7.70012E+11`.
pub(crate) fn is_abbreviated(text: &str) -> bool {
    let Some((mantissa, [tens @ b'1'..=b'2', ones @ b'0'..=b'9'])) =
        text.split_once("E+").map(|(mantissa, power)| (mantissa.as_bytes(), power.as_bytes()))
    else {
        return false;
    };
    let is_short = match mantissa {
        [b'1'..=b'9'] => true,
        [b'1'..=b'9', b'.' | b',', places @ ..] => places.len() <= 5 && places.iter().all(u8::is_ascii_digit),
        _ => false,
    };
    is_short && (11..=21).contains(&((tens - b'0') * 10 + ones - b'0'))
}

impl<'a> Written<'a> {
    fn plain(figures: &'a str) -> Self {
        Self {
            figures,
            negative: false,
            exponent: 0,
            bare: None,
            unit: None,
            code_like: figures.len() > 1 && figures.starts_with('0'),
            is_plain: true,
            is_scientific: false,
            is_worded: false,
        }
    }

    /// Excel's accounting format shows zero as the currency and a dash.
    fn accountants_zero(text: &'a str) -> Option<Self> {
        let unit = currency(trim(text.strip_suffix('-').or_else(|| text.strip_prefix('-'))?))?;
        Some(Self { unit: Some(unit), is_plain: false, is_worded: true, ..Self::plain("0") })
    }

    #[inline]
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        if bytes.first()?.is_ascii_alphabetic() && !matches!(bytes.last()?, b'0'..=b'9' | b')' | b'-') {
            return None;
        }
        Self::parse_bare(text).or_else(|| Self::parse_any(text))
    }

    #[inline]
    fn parse_bare(text: &'a str) -> Option<Self> {
        let (bare, figures) = (Bare::parse(text)?, text.trim_start_matches('-'));
        Some(Self {
            negative: figures.len() < text.len(),
            bare: Some(bare),
            code_like: matches!(figures.as_bytes(), [b'0', b'0'..=b'9', ..]),
            is_plain: bare.places == 0,
            ..Self::plain(figures)
        })
    }

    fn parse_any(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        // A currency has at most three letters.
        let is_prose = bytes.last_chunk::<4>().is_some_and(|end| end.iter().all(u8::is_ascii_alphabetic));
        if is_prose || is_guid(text) {
            return None;
        }
        if bytes.iter().all(u8::is_ascii_digit) {
            return Some(Self::plain(text));
        }
        let Some(first) = bytes.iter().position(u8::is_ascii_digit) else { return Self::accountants_zero(text) };
        // The point belongs to the number in `.5`, and to the currency in `Rs.5`.
        let start = match bytes[..first] {
            [.., letter, b'.'] if letter.is_ascii_alphabetic() => first,
            [.., b'.' | b','] => first - 1,
            _ => first,
        };
        let end = bytes.iter().rposition(u8::is_ascii_digit)? + 1;
        let (before, body, after) = (&text[..start], &text[start..end], &text[end..]);
        // A letter or a dash among the digits is the mark of a code or a date, unless it belongs to an exponent.
        let is_foreign = |pair: &[u8; 2]| match pair[1] {
            b'-' => pair[0] | 0x20 != b'e',
            byte => byte.is_ascii_alphabetic() && byte | 0x20 != b'e',
        };
        if body.as_bytes().array_windows().any(is_foreign) {
            return None;
        }
        let unit = match (unit_in(before)?, unit_in(after)?) {
            (Some("%"), _) | (Some(_), Some(_)) => return None,
            (leading, trailing) => leading.or(trailing),
        };
        let (mut sign, mut brackets) = (None, 0);
        let sides = before.chars().map(|c| (c, true)).chain(after.chars().map(|c| (c, false)));
        for (c, leads) in sides.filter(|(c, _)| is_sign(*c)) {
            match (c, leads) {
                ('-' | '\u{2212}', _) | ('+', true) | ('(', true) if sign.is_none() => {
                    brackets += i32::from(c == '(');
                    sign = Some(c);
                }
                (')', false) => brackets -= 1,
                _ => return None,
            }
        }
        let (figures, power) = match body.bytes().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&body[..at], Some(&body[at + 1..])),
            None => (body, None),
        };
        let exponent = power.map_or(Some(0), |power| power.parse::<i16>().ok())?;
        let code_like = matches!(figures.as_bytes(), [b'0', next, ..] if !matches!(next, b'.' | b','))
            || power.is_some_and(|power| !power.starts_with(['+', '-']) && !figures.contains(['.', ',']))
            || (sign == Some('+') && figures.len() >= 7 && !figures.contains(['.', ',']));
        (brackets == 0).then(|| Self {
            figures: trim(figures),
            negative: sign.is_some_and(|sign| sign != '+'),
            exponent: i32::from(exponent) - if unit == Some("%") { 2 } else { 0 },
            bare: None,
            unit,
            code_like,
            is_plain: matches!(before, "-" | "+") && after.is_empty() && body.bytes().all(|byte| byte.is_ascii_digit()),
            is_scientific: power.is_some(),
            is_worded: before.chars().chain(after.chars()).any(char::is_alphabetic),
        })
    }

    /// Whether it could be an IP address, which only looks like a number with its thousands marked.
    pub(crate) fn is_address(&self) -> bool {
        self.unit.is_none() && self.figures.len() > 12 && self.figures.parse::<std::net::Ipv4Addr>().is_ok()
    }

    /// Whether it is an amount beyond doubt, as `1.234,56` and `£5.25` are, and the version `2.1` is not.
    pub(crate) fn is_unmistakable(&self) -> bool {
        self.unit.is_some_and(|unit| unit != "%") || (self.figures.contains('.') && self.figures.contains(','))
    }

    /// Whether its currency goes with a decimal point. Pesos are written `$1.200`, but no dollars as `$1,200` for 1.2.
    pub(crate) fn implies_point(&self) -> bool {
        self.unit == Some("£") || (self.unit == Some("$") && self.figures.contains(','))
    }

    /// How many digits follow the decimal mark, zeros included.
    #[inline]
    pub(crate) fn places(&self, mark: DecimalMark) -> usize {
        if let Some(Bare { places, .. }) = self.bare {
            return if mark == DecimalMark::Point { places.into() } else { 0 };
        }
        let fraction = self.figures.rsplit_once(mark.as_char()).filter(|_| !self.is_scientific);
        fraction.map_or(0, |(_, places)| places.len())
    }

    /// Its value where `mark` is the decimal mark. Any other separator must group the digits properly.
    #[inline]
    pub(crate) fn read(&self, mark: DecimalMark) -> Option<Exact> {
        match (self.bare, mark) {
            (Some(bare @ Bare { places: 0, .. }), _) | (Some(bare), DecimalMark::Point) => Some(bare.exact()),
            (Some(Bare { places: ..=2 | 4.., .. }), DecimalMark::Comma) => None,
            _ => self.read_grouped(mark),
        }
    }

    fn read_grouped(&self, mark: DecimalMark) -> Option<Exact> {
        let (mut digits, mut zeros) = (0_i128, 0_u32);
        let (mut separator, mut group, mut fraction) = (None, 0_u32, None::<i32>);
        let whole_part_ends = |separator: Option<char>, group| separator.is_none() || group == 3;
        for c in self.figures.chars() {
            match c.to_digit(10) {
                Some(digit) => {
                    // Zeros wait, so that a long run of them at the end cannot overflow.
                    if digit == 0 {
                        zeros += u32::from(digits != 0);
                    } else {
                        digits = shifted(digits, zeros as usize + 1)? + i128::from(digit);
                        zeros = 0;
                    }
                    match &mut fraction {
                        Some(places) => *places += 1,
                        None => group += 1,
                    }
                }
                None if fraction.is_some() => return None,
                None if c == mark.as_char() => fraction = Some(0),
                None if matches!(c, '.' | ',' | ' ' | '\'' | '’' | '\u{a0}' | '\u{202f}' | '\u{2009}') => {
                    let fits = match separator {
                        None => (1..=3).contains(&group) && !self.figures.starts_with('0'),
                        // Indian grouping has pairs: 12,34,567.
                        Some(used) => used == c && (group == 3 || (group == 2 && c == ',')),
                    };
                    if !fits {
                        return None;
                    }
                    (separator, group) = (Some(c), 0);
                }
                None => return None,
            }
        }
        let exponent = self.exponent + i32::try_from(zeros).ok()? - fraction.unwrap_or(0);
        let complete = whole_part_ends(separator, group) && (group > 0 || fraction > Some(0));
        complete.then(|| Exact::new(if self.negative { -digits } else { digits }, exponent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> [Option<String>; 2] {
        [DecimalMark::Point, DecimalMark::Comma]
            .map(|mark| Some(Written::parse(text)?.read(mark)?.value()?.to_string()))
    }

    #[test]
    fn each_spelling_reads_under_the_marks_that_fit_it() {
        let cases = [
            ("1200", Some("1200"), Some("1200")),
            ("1,234", Some("1234"), Some("1.234")),
            ("1,234.50", Some("1234.5"), None),
            ("1.234,50 €", None, Some("1234.5")),
            ("1\u{202f}234,5", None, Some("1234.5")),
            ("1'234.5", Some("1234.5"), None),
            ("12,34,567", Some("1234567"), None),
            ("0.125", Some("0.125"), None),
            ("($1,200.00)", Some("-1200"), None),
            ("12.5-", Some("-12.5"), None),
            ("15%", Some("0.15"), Some("0.15")),
            ("1.5E+3", Some("1500"), None),
            (".5", Some("0.5"), None),
            ("12345678901234567890.123456789", Some("12345678901234567890.123456789"), None),
            ("R$ 1.234,5", None, Some("1234.5")),
            ("-5.5 EUR", Some("-5.5"), None),
            ("Rs.5", Some("5"), Some("5")),
            ("£ -", Some("0"), Some("0")),
            ("5 kg", None, None),
            ("A5", None, None),
            ("1.", None, None),
            ("1,23,4", None, None),
            ("(5", None, None),
            ("--5", None, None),
            ("2025-01-02", None, None),
            ("1e99999", None, None),
        ];
        for (text, point, comma) in cases {
            assert_eq!(read(text), [point, comma].map(|expected| expected.map(String::from)), "{text}");
        }
    }

    #[test]
    fn the_short_way_reads_as_the_long_way_does() {
        let facts = |written: Written<'_>| {
            let by_mark =
                [DecimalMark::Point, DecimalMark::Comma].map(|mark| (written.read(mark), written.places(mark)));
            (by_mark, written.code_like, written.is_plain)
        };
        let mut texts = vec![String::new()];
        for _ in 0..7 {
            texts = texts.iter().flat_map(|text| "-.017".chars().map(move |next| format!("{text}{next}"))).collect();
            for (text, bare) in texts.iter().filter_map(|text| Some((text, Written::parse_bare(text)?))) {
                assert_eq!(Some(facts(bare)), Written::parse_any(text).map(facts), "{text}");
            }
        }
    }

    #[test]
    fn codes_are_told_from_numbers() {
        for (text, code_like) in [("007", true), ("2E10", true), ("+4420794600", true), ("0.7", false), ("+5", false)] {
            assert_eq!(Written::parse(text).unwrap().code_like, code_like, "{text}");
        }
    }

    #[test]
    fn a_float_is_only_given_when_no_digit_is_lost() {
        let float = |text| Written::parse(text).unwrap().read(DecimalMark::Point).unwrap().float();
        assert_eq!(float("0.10000000000000001"), Some(0.1));
        assert_eq!(float("9007199254740993"), None);
        assert_eq!(float("1e-400"), None);
        assert_eq!(float("0"), Some(0.0));
    }
}
