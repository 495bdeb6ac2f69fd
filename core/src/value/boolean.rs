//! The ways people write true and false.

/// How surely a word means a boolean when nothing says that its column is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Certainty {
    /// It means little else.
    Sure,
    /// Alone it may be a code, like `NO` for Norway. Its opposite in the same column settles it.
    Paired,
    /// Only in a column that is known to be boolean.
    Declared,
}

const SPELLINGS: [(&str, &str, Certainty); 15] = [
    ("true", "false", Certainty::Sure),
    ("yes", "no", Certainty::Sure),
    ("wahr", "falsch", Certainty::Sure),
    ("vrai", "faux", Certainty::Sure),
    ("verdadero", "falso", Certainty::Sure),
    ("verdadeiro", "falso", Certainty::Sure),
    ("vero", "falso", Certainty::Paired),
    ("waar", "onwaar", Certainty::Paired),
    ("y", "n", Certainty::Paired),
    ("ja", "nein", Certainty::Paired),
    ("oui", "non", Certainty::Paired),
    ("t", "f", Certainty::Paired),
    ("1", "0", Certainty::Declared),
    ("on", "off", Certainty::Declared),
    ("x", "", Certainty::Declared),
];

/// A word for true or false.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Word {
    pub truth: bool,
    pub certainty: Certainty,
    /// A bit for the pair of words that it is one of.
    pub pair: u16,
}

#[inline]
pub(crate) fn parse_boolean(text: &str) -> Option<Word> {
    if text.len() > "verdadeiro".len() {
        return None;
    }
    (0..).zip(SPELLINGS).find_map(|(index, (yes, no, certainty))| {
        let truth = text.eq_ignore_ascii_case(yes);
        let certainty = if text == "NO" { Certainty::Paired } else { certainty };
        (truth || text.eq_ignore_ascii_case(no)).then_some(Word { truth, certainty, pair: 1 << index })
    })
}

pub(super) fn words() -> impl Iterator<Item = &'static str> {
    SPELLINGS.iter().flat_map(|(yes, no, _)| [*yes, *no])
}
