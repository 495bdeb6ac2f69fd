//! Takes loads out of a scenario, whose table must then be the model's for the other loads.

use std::sync::Arc;

use futures::future::select;

use super::{Scenario, Trial};
use crate::testing::{Fault, Faulty, Rig};
use crate::{Access, Losses, Sink, Snapshot};

impl Scenario {
    /// Loads most of its files, removes them, undoes the loads that `picks` points at, and then loads the rest.
    /// It panics if the table ever differs from the model's. With a `fault`, each undo meets it at each step in turn.
    pub async fn check_undo(&self, sink: Arc<dyn Sink>, memory: usize, picks: &[usize], fault: Option<Fault>) {
        let mut trial = self.trial(self.rig(sink.clone(), memory));
        if let Err(difference) = trial.play_undo(&sink, picks, fault).await {
            panic!("{:?}: {:#?}\n{difference}", self.settings, trial.log);
        }
    }
}

impl Trial<'_> {
    async fn play_undo(&mut self, sink: &Arc<dyn Sink>, picks: &[usize], fault: Option<Fault>) -> Result<(), String> {
        let (files, mut versions) = (&self.scenario.files, Vec::new());
        let (early, mut loads, mut waiting) = (files.len() - files.len() / 3, Vec::new(), Vec::new());
        // A mirror is what its folder holds, so there the files stay.
        let is_mirror = self.scenario.settings.snapshot == Some(Snapshot::Folder);
        for (number, file) in files.iter().enumerate().take(early) {
            self.arrive(number, &mut versions);
            waiting.extend(self.folder.contains_key(&number).then_some(number));
            if (file.runs || number + 1 == early) && !waiting.is_empty() {
                self.run_clean().await?;
                loads.push((self.last_load().await?, std::mem::take(&mut waiting)));
            }
        }
        for (name, _) in self.folder.clone().into_values().filter(|_| !is_mirror) {
            self.remove(&name);
        }
        for pick in picks {
            // A later load of a mirror has read the earlier files again, and a mirror of no file is refused.
            let at =
                if is_mirror { loads.len().checked_sub(1).filter(|at| *at > 0) } else { pick.checked_rem(loads.len()) };
            let Some((load_id, numbers)) = at.map(|at| loads.remove(at)) else { break };
            self.undo(sink, load_id, fault).await?;
            self.seen.retain(|seen| !numbers.contains(&seen.file));
            for (name, _) in numbers.iter().filter_map(|number| self.folder.remove(number)).collect::<Vec<_>>() {
                self.remove(&name);
            }
            self.compare().await?;
        }
        for number in early..files.len() {
            self.arrive(number, &mut versions);
            self.run_clean().await?;
            self.compare().await?;
        }
        Ok(())
    }

    async fn last_load(&self) -> Result<i64, String> {
        let log = self.rig.pipeline.log().await.map_err(|error| error.to_string())?;
        log.iter().map(|load| load.report.load_id).max().ok_or_else(|| "no load is logged".into())
    }

    async fn undo(&mut self, sink: &Arc<dyn Sink>, load_id: i64, fault: Option<Fault>) -> Result<(), String> {
        self.log.push(format!("load {load_id} is undone"));
        let Some(fault) = fault else {
            return self.rig.pipeline.undo(load_id, Losses::Refuse).await.map(drop).map_err(|error| error.to_string());
        };
        for step in 0.. {
            let faulty = Faulty::at(step, fault, sink.clone()).lasting();
            let doomed = Rig::on(self.rig.source.clone(), faulty.clone(), |builder| self.scenario.configure(builder));
            drop(select(Box::pin(doomed.pipeline.undo(load_id, Losses::Refuse)), Box::pin(faulty.stalled())).await);
            // The next writer waits for a commit that was left running, or finishes what was cut short.
            sink.begin(Access::Write).await.map_err(|error| error.to_string())?.abandon().await;
            let log = self.rig.pipeline.log().await.map_err(|error| error.to_string())?;
            if log.iter().any(|load| load.error.is_none() && load.report.undoes == Some(load_id)) {
                break;
            }
            if sink.abilities().atomic {
                self.compare().await.map_err(|difference| format!("{fault:?} at call {step}: {difference}"))?;
            }
            if !faulty.has_struck() {
                return Err("the undo failed with no fault".into());
            }
        }
        Ok(())
    }
}
