//! Files whose names say that they may be one file, which has been edited as well as moved or downloaded again.

use hashbrown::HashMap;

use super::edits::{ComparePrints, Edit};
use super::read::ReadExtract;
use super::recognise::Recogniser;
use crate::store::records::FileRow;
use crate::{Code, Result};

/// A file's name, less its folder, its extension and what a browser or file manager adds to a copy's.
pub(super) fn stem(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let name = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
    let unnumbered = name
        .strip_suffix(')')
        .and_then(|name| name.rsplit_once('('))
        .filter(|(_, number)| number.parse::<u8>().is_ok());
    let name = unnumbered.map_or(name, |(name, _)| name).trim_end();
    name.strip_suffix(" copy").unwrap_or(name).trim_end_matches([' ', '-']).into()
}

/// Whether two names differ only in their digits, as those of two months do.
pub(crate) fn are_in_series(a: &str, b: &str) -> bool {
    let (a, b) = (stem(a), stem(b));
    let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    a != b && letters(&a) == letters(&b)
}

impl Recogniser<'_> {
    /// Refuses the new files that have a namesake's rows, and would double them or put them over newer ones.
    pub(crate) async fn refuse_namesakes(&mut self, reads: Vec<ReadExtract>) -> Result<Vec<ReadExtract>> {
        let config = self.context.config.clone();
        let is_new = |read: &ReadExtract| {
            read.before.is_none() && read.trial.is_none() && !read.is_accepted && !config.trusts_time(&read.origin)
        };
        if self.context.reads_all() || !reads.iter().any(is_new) {
            return Ok(reads);
        }
        let mut files: Vec<_> =
            self.recorded.ledger.files().filter(|file| file.load_id > 0 && !file.is_undone()).collect();
        files.sort_by_key(|file| file.as_of);
        let (appends, newest) = (!config.shape.layout().is_keyed, files.last().map(|file| file.as_of));
        let mut latest: HashMap<_, FileRow> = files.into_iter().map(|file| (stem(&file.path), file.clone())).collect();
        latest.retain(|_, file| appends || Some(file.as_of) < newest);
        let namesake = |read: &ReadExtract| {
            let stem = stem(&read.origin.name);
            // An appended file would double the rows of one whose name it goes on from, as `march_v2` does.
            let ends = stem.rmatch_indices([' ', '_', '-', '.']).map(|(end, _)| end).filter(|_| appends);
            [stem.len()]
                .into_iter()
                .chain(ends)
                .find_map(|end| latest.get(&stem[..end]))
                .filter(|_| is_new(read) && config.keeps_prints(&read.origin))
        };
        let jobs = reads.iter().filter_map(|read| Some(self.prints_job(read, &namesake(read)?.id))).collect();
        let mut edits = ComparePrints { by_key: false }.run(self.context, self.store, jobs).await?.into_iter();
        let mut kept = Vec::new();
        for read in reads {
            match namesake(&read).filter(|namesake| has_rows_of(namesake, edits.next().flatten())) {
                Some(namesake) => {
                    let reason = format!(
                        "it looks like {} after an edit, whose rows it would double or roll back; put it in that file's place, or if it is another, name it in `accept`",
                        namesake.path
                    );
                    self.report.refuse(&read.origin.name, Code::Copy, reason);
                }
                None => kept.push(read),
            }
        }
        Ok(kept)
    }
}

/// Whether a file has half of the rows of another. Format 1 kept no prints, so there it may, if the other has gone.
fn has_rows_of(other: &FileRow, edit: Option<Edit>) -> bool {
    edit.map_or(other.is_format_1() && other.gone, |edit| edit.given > 0 && 2 * edit.gone <= edit.given)
}
