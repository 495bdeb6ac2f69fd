//! Joins the surveys of a file's splits into the one that reading it whole would have given.

use super::Survey;
use super::profile::{Booleans, ColumnProfile, Evidence, Example, Numbers, Tally, Times};

impl Survey {
    /// Adds the survey of the next split, whose lines are so many short of the file's.
    pub(crate) fn join(&mut self, next: Survey, shift: u64) {
        self.columns.iter_mut().zip(next.columns).for_each(|(own, next)| own.join(next, shift));
    }
}

fn keep_first(first: &mut Option<Box<Example>>, next: Option<Box<Example>>, shift: u64) {
    *first = first.take().or(next.map(|example| Box::new(Example { line: example.line + shift, ..*example })));
}

fn either<const N: usize>(own: &mut [bool; N], next: [bool; N]) {
    own.iter_mut().zip(next).for_each(|(own, next)| *own |= next);
}

impl Tally {
    fn join(&mut self, next: Self) {
        self.add(next.count, next.inferred);
    }
}

impl Evidence {
    fn join(&mut self, next: Self, shift: u64) {
        for (own, (count, first)) in self.only.iter_mut().zip(next.only) {
            own.0 += count;
            keep_first(&mut own.1, first, shift);
        }
        keep_first(&mut self.either, next.either, shift);
    }
}

impl Numbers {
    fn join(&mut self, next: Self, shift: u64) {
        let Numbers {
            by_mark,
            count,
            formatted,
            digits_only,
            marks,
            unmistakable,
            has_bare_point,
            units,
            above_one,
            abbreviated,
            has_scientific,
            point_zero,
            serials,
            lengths,
        } = next;
        self.by_mark.iter_mut().zip(by_mark).for_each(|(own, next)| own.join(next));
        self.count += count;
        self.formatted += formatted;
        self.digits_only += digits_only;
        self.marks.join(marks, shift);
        either(&mut self.unmistakable, unmistakable);
        self.has_bare_point |= has_bare_point;
        units.iter().for_each(|(unit, count)| self.add_unit(unit, *count));
        self.above_one += above_one;
        self.abbreviated += abbreviated;
        self.has_scientific |= has_scientific;
        self.point_zero += point_zero;
        self.serials.join(serials);
        self.lengths.join(lengths);
    }
}

impl Times {
    fn join(&mut self, next: Self, shift: u64) {
        let Times { local, zoned, clock, orders, finer, latest_short_year, year_first, spans, respelt, has_plain } =
            next;
        self.local.join(local);
        self.zoned.join(zoned);
        self.clock.join(clock);
        self.orders.join(orders, shift);
        self.finer |= finer;
        if let Some((year, example)) = latest_short_year {
            self.add_short_year(year, example.line + shift, &example.text);
        }
        self.year_first.0 += year_first.0;
        keep_first(&mut self.year_first.1, year_first.1, shift);
        self.spans.iter_mut().zip(spans).for_each(|(own, next)| own.join(next));
        keep_first(&mut self.respelt, respelt, shift);
        self.has_plain |= has_plain;
    }
}

impl ColumnProfile {
    fn join(&mut self, next: Self, shift: u64) {
        let ColumnProfile { filled, placeholders, has_errors, numbers, times, booleans, binaries } = next;
        self.filled += filled;
        self.placeholders += placeholders;
        self.has_errors |= has_errors;
        self.numbers.join(numbers, shift);
        self.times.join(times, shift);
        let Booleans { count, truths, pairs } = booleans;
        self.booleans.count += count;
        either(&mut self.booleans.truths, truths);
        self.booleans.pairs |= pairs;
        self.binaries += binaries;
    }
}
