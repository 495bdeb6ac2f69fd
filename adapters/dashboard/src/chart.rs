//! A count over time, as bars.

use landfall_core::chrono::DateTime;

use crate::entry::{Entry, grouped};

const MOST_BARS: i64 = 60;
const FEWEST_BARS: i64 = 24;
const DAY: i64 = 86_400;
/// The seconds that one bar can stand for.
const STEPS: [(i64, &str); 7] = [
    (600, "10 minutes"),
    (3600, "hour"),
    (6 * 3600, "6 hours"),
    (DAY, "day"),
    (7 * DAY, "week"),
    (28 * DAY, "4 weeks"),
    (364 * DAY, "52 weeks"),
];

pub(crate) struct Chart {
    pub title: &'static str,
    pub class: &'static str,
    pub step: &'static str,
    pub total: String,
    pub highest: String,
    pub bars: Vec<Bar>,
}

pub(crate) struct Bar {
    pub start: String,
    pub count: String,
    /// In hundredths of the chart's height.
    pub height: u64,
}

impl Chart {
    /// `entries` are newest first. With none there is no chart.
    pub(crate) fn new(
        title: &'static str,
        class: &'static str,
        entries: &[Entry],
        count: fn(&Entry) -> u64,
    ) -> Option<Self> {
        let (newest, oldest) = (entries.first()?.time.timestamp(), entries.last()?.time.timestamp());
        let spanned = |seconds: i64| newest.div_euclid(seconds) - oldest.div_euclid(seconds) + 1;
        let (seconds, step) = STEPS.into_iter().find(|(seconds, _)| spanned(*seconds) <= MOST_BARS).unwrap_or(STEPS[6]);
        let mut counts = vec![0_u64; spanned(seconds).clamp(FEWEST_BARS, MOST_BARS) as usize];
        let first = newest.div_euclid(seconds) + 1 - counts.len() as i64;
        for entry in entries {
            let bar = &mut counts[(entry.time.timestamp().div_euclid(seconds) - first).max(0) as usize];
            *bar = bar.saturating_add(count(entry));
        }
        let highest = counts.iter().copied().max().unwrap_or(0);
        let bar = |(number, count): (i64, &u64)| {
            let start = DateTime::from_timestamp(number * seconds, 0).unwrap_or_default();
            let start = start.format(if seconds < DAY { "%Y-%m-%d %H:%M" } else { "%Y-%m-%d" }).to_string();
            // Rounded up, so that one error among millions still shows.
            Bar { start, count: grouped(count), height: count.saturating_mul(100).div_ceil(highest.max(1)) }
        };
        let total = grouped(counts.iter().copied().fold(0, u64::saturating_add));
        Some(Self {
            title,
            class,
            step,
            total,
            highest: grouped(highest),
            bars: (first..).zip(&counts).map(bar).collect(),
        })
    }
}
