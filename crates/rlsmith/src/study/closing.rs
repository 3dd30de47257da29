//! The end of a study: the winner is trained again on seeds that the search never had, and that is its score.

use std::path::Path;

use rlsmith_base::{Error, Role, Seeds, mix, text};
use rlsmith_search::statistics::Estimate;
use rlsmith_search::{Origin, State, seeds_of};

use super::driver::Driver;
use super::{ALGORITHM, Placeholders, Tuned, expand};
use crate::run::Sitting;
use crate::trial::Trial;

impl Driver<'_> {
    /// An interval needs two scores, so those are waited for even past the budget.
    pub fn test(&mut self, winner: usize) -> Result<(), Error> {
        self.sitting.crew.status.phase = "training the winner on unseen seeds";
        let most = self.tests().count() as u64 + self.study.test_seeds + 2;
        let next = |driver: &mut Self| {
            let is_short = driver.tests().filter(|trial| !trial.has_failed()).count() < 2;
            let (count, Sitting { manifest, trials, .. }) = (driver.tests().count() as u64, &driver.sitting);
            let seed = Seeds::new(Role::Test, mix(manifest.request.seed, manifest.round)).skip(count).draw();
            let trial = Trial::new(trials.len(), trials[winner].config.clone(), seed, Origin::Repeat { of: winner }, 0);
            let trial = Trial { test_round: Some(manifest.round), ..trial };
            (count < driver.study.test_seeds || (is_short && count < most)).then(|| driver.add(trial))
        };
        let is_late = |driver: &Self| {
            driver.study.limits.secs.is_some_and(|limit| driver.sitting.clock.secs() > limit + (0.03 * limit).max(1.0))
        };
        self.drive(next, |driver| is_late(driver) && driver.tests().filter(|trial| trial.best.is_some()).count() >= 2)
    }

    pub fn close(mut self, winner: usize) -> Result<Tuned, Error> {
        let (test_trials, test_scores): (Vec<usize>, Vec<f64>) =
            self.tests().filter_map(|trial| Some((trial.id, trial.score()?))).unzip();
        let failure = self
            .tests()
            .flat_map(|trial| &trial.failures)
            .find(|failure| !failure.is_stop())
            .map(|failure| failure.message.clone());
        let counted = format!(
            "{} of the winner's {} trainings on unseen seeds gave a score",
            test_scores.len(),
            self.tests().count()
        );
        match failure {
            Some(failure) if test_scores.len() < 2 => {
                return Err(Error::Environment(format!(
                    "{counted}, which is too few to trust it; `rlsmith resume` tries more seeds. In one, {failure}"
                )));
            }
            None if test_scores.len() < 2 => {
                return Err(Error::Environment(format!("{counted}; the others did not stop in time")));
            }
            Some(failure) => {
                self.warnings.push(format!("only {counted}, and the test leaves out the failures: {failure}"))
            }
            None if (test_scores.len() as u64) < self.study.test_seeds => {
                self.warnings.push(format!("only {counted} before the budget ended"))
            }
            None => {}
        }
        let (trial, request) = (&self.sitting.trials[winner], &self.sitting.manifest.request);
        let (folder, file) = (Path::new("."), self.sitting.store.trial_folder(winner).join("settings.json"));
        let given = Placeholders {
            settings: &trial.config.values,
            seed: 0,
            length: self.study.length,
            folder,
            settings_file: &file,
        };
        let words: Vec<String> = expand(&self.study.command, &given).iter().map(|word| text::quoted(word)).collect();
        let tuned = Tuned {
            run: self.sitting.store.folder.clone(),
            study: request.env.name.clone(),
            algorithm: ALGORITHM.into(),
            config: trial.config.values.clone(),
            trials: self.searched().count(),
            failed_trials: self.history.iter().filter(|trial| trial.state == State::Failed).count(),
            best_trial: winner,
            env_steps: self.sitting.trials.iter().map(|trial| trial.env_steps).sum(),
            wall_secs: self.sitting.clock.total_secs(),
            test: Estimate::of(&test_scores),
            test_scores,
            test_trials,
            seed_scores: seeds_of(&self.history, winner)
                .into_iter()
                .filter_map(|seed| self.sitting.trials[seed].score())
                .collect(),
            warnings: self.warnings.clone(),
            retrain: (!words.is_empty()).then(|| words.join(" ")),
        };
        self.warnings.iter().for_each(|warning| self.sitting.crew.observer.warning(warning));
        self.commit(None)?;
        self.sitting.store.write_result(&tuned)?;
        Ok(tuned)
    }
}
