//! Chooses the type of an undeclared column, from what it has and what some extracts show.

use serde::{Deserialize, Serialize};

use super::conventions::Findings;
use super::profile::Tally;
use crate::Type;
use crate::names::loose;
use crate::value::Inferred;

/// Whether `count` is nine in ten of `all`.
pub(super) fn is_most(count: u64, all: u64) -> bool {
    count > 0 && 10 * count >= 9 * all
}

/// The kinds of value that a column keeps to. Each widens within itself, and never to text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Local,
    Zoned,
    Clock,
    Number,
}

const KINDS: [Kind; 4] = [Kind::Local, Kind::Zoned, Kind::Clock, Kind::Number];

impl Kind {
    fn of(ty: Type) -> Option<Self> {
        match ty {
            Type::Date | Type::Timestamp => Some(Kind::Local),
            Type::TimestampUtc => Some(Kind::Zoned),
            Type::Time | Type::Duration => Some(Kind::Clock),
            _ => ty.is_number().then_some(Kind::Number),
        }
    }
}

/// The values that fit one kind.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Fit {
    all: Tally,
    /// How many of them are more than a plain number, which could be a code.
    telling: u64,
}

/// What the values of a column show of its type.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Shown {
    filled: u64,
    fits: [Fit; 4],
    /// The type that holds them all.
    whole: Inferred,
    /// If they are all words for true and false, which of the two there are.
    truths: Option<[bool; 2]>,
    has_placeholders: bool,
}

/// Whether a header says that its column holds dates.
fn names_dates(header: &str) -> bool {
    loose(header).split(' ').any(|word| ["date", "datum", "dato", "fecha"].contains(&word))
}

impl Shown {
    pub(super) fn of(findings: &Findings<'_>) -> Self {
        let survey = findings.survey;
        let (numbers, times) = (&survey.numbers, &survey.times);
        let units = numbers.units.iter().filter(|(unit, _)| Some(unit) != findings.unit.as_ref());
        let unfit = units.map(|(_, count)| count).sum::<u64>()
            + if findings.unit.as_deref() == Some("%") { numbers.above_one } else { 0 };
        let inferred = numbers.by_mark[findings.mark.settled().unwrap_or(0)].inferred;
        let number =
            Fit { all: Tally { count: numbers.count.saturating_sub(unfit), inferred }, telling: numbers.formatted };
        let mut local = Fit { all: times.local, telling: times.local.count };
        if findings.field.ty.is_none() {
            local.all.add(numbers.serials.count, numbers.serials.inferred);
            local.telling += if names_dates(&findings.field.name) { numbers.serials.count } else { 0 };
        }
        let plain = |all: Tally| Fit { all, telling: all.count };
        let fits = [local, plain(times.zoned), plain(times.clock), number];

        let others = [Tally { count: survey.binaries, inferred: Inferred::of_type(Type::Binary) }];
        let tallies = [number.all, times.local, times.zoned, times.clock].into_iter().chain(others);
        let whole = tallies.into_iter().find(|tally| tally.count == survey.filled).map(|tally| tally.inferred);
        // `T`, `N` and `F` are codes: two of them would be the same.
        let pairs = survey.booleans.pairs | findings.context.learnt.boolean_pairs;
        let is_boolean = survey.filled > 0 && survey.booleans.count == survey.filled && pairs.count_ones() <= 1;
        Self {
            filled: survey.filled,
            fits,
            whole: whole.or(is_boolean.then(Inferred::default)).unwrap_or(Inferred::of_type(Type::Text)),
            truths: is_boolean.then_some(survey.booleans.truths),
            has_placeholders: survey.placeholders > 0,
        }
    }

    /// The same for a column to which the source gives a type. Its text is only read in a column that is not text.
    pub(super) fn given(mut self, ty: Type) -> Self {
        self.whole = match ty {
            Type::Integer | Type::Float => Inferred { ty, ..self.fits[Kind::Number as usize].all.inferred },
            _ => Inferred::of_type(ty),
        };
        self.truths = None;
        self.fits.iter_mut().for_each(|fit| fit.telling = 0);
        if let Some(kind) = Kind::of(ty) {
            let telling = if self.whole.is_strict() { self.filled } else { 0 };
            self.fits[kind as usize] = Fit { all: Tally { count: self.filled, inferred: self.whole }, telling };
        }
        self
    }

    fn pooled(extracts: &[&Self]) -> Self {
        let mut pooled = Self::default();
        for shown in extracts {
            pooled.filled += shown.filled;
            for (sum, fit) in pooled.fits.iter_mut().zip(shown.fits) {
                sum.all.add(fit.all.count, fit.all.inferred);
                sum.telling += fit.telling;
            }
        }
        pooled
    }

    /// Whether nine in ten of the values fit a kind, and enough of them are of no other.
    fn is_of(&self, kind: Kind) -> bool {
        let Fit { all, telling } = self.fits[kind as usize];
        let needed = if kind == Kind::Number { self.filled - all.count.min(self.filled) } else { all.count / 10 };
        is_most(all.count, self.filled) && telling >= needed.max(1) && all.inferred.ty != Type::Text
    }

    /// Whether half of the values are dates or amounts, so that text is a surprise.
    pub(super) fn is_half_typed(&self) -> bool {
        self.fits.iter().any(|fit| fit.telling > 0 && 2 * fit.telling >= self.filled)
    }

    /// Whether they are dates, and a column of whole numbers may hold Excel's numbers for others.
    pub(super) fn follows_serials(&self, known: Inferred) -> bool {
        known.ty == Type::Integer && known.whole_digits == 5 && !known.formatted && self.is_of(Kind::Local)
    }

    /// For a column that must not become text: the type of the values that go with `known`, or else of most values.
    pub(super) fn of_most(&self, known: Type, accepts: impl Fn(Type) -> bool) -> Inferred {
        let goes_with = |kind: &Kind| Kind::of(known).is_none_or(|known| known == *kind);
        let fits = KINDS.into_iter().filter(goes_with).map(|kind| self.fits[kind as usize]);
        let fitting = fits.filter(|fit| fit.all.count > 0 && accepts(fit.all.inferred.ty));
        // A number that could be a date is a number, unless there are dates or only they are accepted.
        fitting.max_by_key(|fit| (fit.all.count, fit.telling)).map(|fit| fit.all.inferred).unwrap_or_default()
    }
}

/// The type of a column that is `known`, once it has taken some extracts.
///
/// With `$5.50` stored, `tbc` leaves it a decimal. With `550` stored, `tbc` makes it text.
pub(super) fn decide(known: Inferred, extracts: &[&Shown]) -> Inferred {
    let pooled = Shown::pooled(extracts);
    let wins = |kind: &Kind| {
        let is_half = 2 * pooled.fits[*kind as usize].all.count >= pooled.filled;
        let may_follow = known.ty == Type::Empty || Kind::of(known.ty) == Some(*kind);
        may_follow && (pooled.is_of(*kind) || (is_half && extracts.iter().any(|shown| shown.is_of(*kind))))
    };
    let kept = Kind::of(known.ty).filter(|_| known.is_strict());
    if let Some(kind) = kept.or_else(|| KINDS.into_iter().find(wins)) {
        let widen = |ty: Inferred, shown: &&Shown| {
            Some(ty.join(shown.fits[kind as usize].all.inferred)).filter(|wider| wider.ty != Type::Text).unwrap_or(ty)
        };
        return extracts.iter().fold(known, widen);
    }
    let mut inferred = extracts.iter().fold(known, |ty, shown| ty.join(shown.whole));
    if let Some(truths) = extracts.iter().filter_map(|shown| shown.truths).reduce(|a, b| [a[0] || b[0], a[1] || b[1]]) {
        // Alone, `N` may be a code.
        let is_boolean = truths == [true; 2] || inferred.ty == Type::Boolean;
        inferred = inferred.join(Inferred::of_type(if is_boolean { Type::Boolean } else { Type::Text }));
    }
    let keeps_placeholders = !inferred.ty.is_number() && !inferred.ty.is_temporal() && inferred.ty != Type::Empty;
    match keeps_placeholders && extracts.iter().any(|shown| shown.has_placeholders) {
        true => Inferred::of_type(Type::Text),
        false => inferred,
    }
}
