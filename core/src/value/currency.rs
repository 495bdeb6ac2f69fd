//! The ways people write a currency beside an amount.

/// Spellings of a currency that has a sign of its own.
const SYNONYMS: [(&str, &str); 8] =
    [("EUR", "€"), ("GBP", "£"), ("USD", "$"), ("US$", "$"), ("INR", "₹"), ("PLN", "zł"), ("CZK", "Kč"), ("kr.", "kr")];

const WORDS: [&str; 27] = [
    "A$", "AUD", "BRL", "C$", "CAD", "CHF", "CNY", "DKK", "Fr.", "Ft", "HK$", "HUF", "JPY", "Kč", "MXN", "NOK", "NZ$",
    "NZD", "R$", "Rs", "Rs.", "SEK", "ZAR", "kr", "lei", "zł", "円",
];

/// The one name of the currency that a sign or word stands for.
pub(super) fn currency(word: &str) -> Option<&str> {
    let mut letters = word.chars();
    if let (Some('$' | '¢' | '£' | '¥' | '\u{20a0}'..='\u{20c0}'), None) = (letters.next(), letters.next()) {
        return Some(word);
    }
    let synonym = SYNONYMS.iter().find(|(spelling, _)| *spelling == word).map(|(_, sign)| *sign);
    synonym.or_else(|| WORDS.contains(&word).then_some(word))
}

/// The spellings that may start with a letter.
pub(super) fn words() -> impl Iterator<Item = &'static str> {
    SYNONYMS.iter().map(|(spelling, _)| *spelling).chain(WORDS)
}
