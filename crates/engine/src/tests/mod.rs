//! Whole runs of a fake problem on a fake clock, for both kinds of product.

mod fake;

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::path::Path;

use rlsmith_base::{Cause, Error, Failure, Role};
use tempfile::tempdir;

use self::fake::{Asks, Fake, FakeJob, Fate, Kind, Outcome, TRAINING_SECS, TRAINING_STEPS, World, quality, x_of};
use crate::report::{self, PLOTLY};
use crate::{Limits, Session, Trial, store};

const KINDS: [Kind; 2] = [Kind::Artifact, Kind::Settings];

fn trials(count: u64) -> Limits {
    Limits { trials: Some(count), ..Limits::default() }
}

fn secs(limit: f64) -> Limits {
    Limits { secs: Some(limit), ..Limits::default() }
}

fn stored_trials(folder: &Path) -> Vec<Trial> {
    store::read_trials(folder).unwrap()
}

fn untimed(outcome: Outcome) -> Outcome {
    Outcome { wall_secs: 0.0, ..outcome }
}

fn finished(world: World) -> (Outcome, Vec<Trial>) {
    let folder = tempdir().unwrap();
    (world.run(folder.path()).0.unwrap(), stored_trials(folder.path()))
}

fn crash() -> Fate {
    Fate::Fails(Failure::new(Cause::Crash, "it crashed"))
}

#[test]
fn a_run_that_is_killed_or_interrupted_again_and_again_ends_as_an_unbroken_one_does() {
    for kind in KINDS {
        let (unbroken, unbroken_trials) = finished(World::new(kind, trials(12)));
        let folder = tempdir().unwrap();
        let mut sessions = 0;
        let broken = loop {
            sessions += 1;
            let mut world = World::new(kind, trials(12));
            let at = [17.0, 3.0, 26.0][sessions % 3];
            *(if sessions % 2 == 0 { &mut world.killed_at } else { &mut world.interrupted_at }) = at;
            match std::panic::catch_unwind(AssertUnwindSafe(|| world.run(folder.path()).0)) {
                Ok(Ok(outcome)) => break outcome,
                Ok(Err(error)) => assert!(matches!(error, Error::Interrupted { run: Some(_), .. })),
                Err(panic) => assert_eq!(panic.downcast_ref(), Some(&"killed")),
            }
        };
        assert!(sessions > 6 && broken.wall_secs >= unbroken.wall_secs - sessions as f64, "{kind:?}");
        assert_eq!(untimed(broken), untimed(unbroken));
        let shown = |trials: &[Trial]| trials.iter().map(Trial::to_json).collect::<Vec<_>>();
        assert_eq!(shown(&stored_trials(folder.path())), shown(&unbroken_trials));
    }
}

#[test]
fn a_budget_is_kept_and_nearly_all_of_it_is_used() {
    for kind in KINDS {
        for workers in [1, 4] {
            let (outcome, trials) = finished(World { workers, ..World::new(kind, secs(300.0)) });
            let busy_secs = trials.len() as f64 * TRAINING_SECS / workers as f64;
            assert!(outcome.wall_secs <= 300.0 && busy_secs > 230.0, "{kind:?}, {workers}: {busy_secs}, {outcome:?}");
            let has_trouble = outcome.warnings.iter().any(|warning| !warning.contains("partly luck"));
            assert!((outcome.x - 0.7).abs() < 0.1 && !has_trouble, "{outcome:?}");
        }
    }
}

#[test]
fn a_worker_that_hangs_is_left_behind_and_the_run_still_ends_in_time() {
    for kind in KINDS {
        let fate = |trial, _, _| if trial == 3 { Fate::Hangs } else { Fate::Ends };
        let (outcome, trials) = finished(World { workers: 4, fate, ..World::new(kind, secs(300.0)) });
        assert!(outcome.wall_secs < 310.0 && outcome.test.episodes >= 5, "{outcome:?}");
        assert!(trials[3].has_failed() && !trials[3].has_failed_by_fault());
    }
}

/// The seeds that a job uses, and whether they are the test's.
fn seeds_of(job: &FakeJob, trials: &[Trial]) -> (Vec<u64>, bool) {
    match *job {
        FakeJob::Train { trial, seed, .. } => (vec![seed], !trials[trial].is_searched()),
        FakeJob::Score { mut request, .. } => {
            ((0..request.episodes).map(|_| request.seeds.draw()).collect(), request.seeds.role() == Role::Test)
        }
    }
}

#[test]
fn the_test_comes_last_is_of_the_winner_alone_and_has_seeds_that_nothing_else_had() {
    for kind in KINDS {
        let folder = tempdir().unwrap();
        let mut used = HashSet::new();
        let first = World { workers: 3, ..World::new(kind, trials(12)) }.run(folder.path());
        let mut session = Session::open(folder.path()).unwrap();
        session.renew_budget().unwrap();
        let extended = World { workers: 3, ..World::new(kind, secs(100.0)) }.run_session(session);
        let trials = stored_trials(folder.path());
        for (outcome, jobs) in [first, extended] {
            let outcome = outcome.unwrap();
            let test_from = jobs.iter().position(|job| seeds_of(job, &trials).1).unwrap();
            used.extend(jobs[..test_from].iter().flat_map(|job| seeds_of(job, &trials).0));
            let mut test_seeds = HashSet::new();
            for job in &jobs[test_from..] {
                let (FakeJob::Train { x, .. } | FakeJob::Score { x: Some(x), .. }) = job else { continue };
                let (seeds, is_test) = seeds_of(job, &trials);
                assert!(is_test && *x == outcome.x);
                test_seeds.extend(seeds);
            }
            assert!(test_from > 10 && test_seeds.len() == outcome.test.episodes && test_seeds.is_disjoint(&used));
            used.extend(test_seeds);
        }
        assert!(folder.path().join("result-1.json").exists());
    }
}

#[test]
fn an_extension_that_is_too_short_for_a_trial_says_so() {
    for kind in KINDS {
        let folder = tempdir().unwrap();
        World::new(kind, trials(3)).run(folder.path()).0.unwrap();
        let extend = |limit: f64| {
            let searched = || stored_trials(folder.path()).iter().filter(|trial| trial.is_searched()).count();
            let before = searched();
            let mut session = Session::open(folder.path()).unwrap();
            session.renew_budget().unwrap();
            let warnings = World::new(kind, secs(limit)).run_session(session).0.unwrap().warnings;
            (searched() > before, warnings.into_iter().find(|warning| warning.contains("trained nothing")))
        };
        assert_eq!(extend(20.0 * TRAINING_SECS), (true, None), "{kind:?}");
        let (has_trained, warning) = extend(1.1 * TRAINING_SECS);
        assert!(!has_trained && warning.unwrap().ends_with("give a larger --budget"), "{kind:?}");
    }
}

#[test]
fn the_luckiest_trial_does_not_win_and_luck_is_not_reported() {
    let was_misleading = |noise: f64| {
        let (outcome, mut trials) = finished(World { noise, ..World::new(Kind::Artifact, trials(30)) });
        trials.sort_by(|a, b| b.score().partial_cmp(&a.score()).unwrap());
        let qualities: Vec<f64> = trials[..8].iter().map(|trial| quality(x_of(trial))).collect();
        assert!(qualities.iter().all(|&other| other <= quality(outcome.x)), "{qualities:?}, {outcome:?}");
        assert!((outcome.test.ci_low..outcome.test.ci_high).contains(&quality(outcome.x)));
        assert!(outcome.test.ci_high < trials[0].score().unwrap() && outcome.conclusion == "Better");
        qualities[0] < quality(outcome.x)
    };
    // In one search, the luckiest trial may also be the best.
    assert!([50.0, 100.0, 300.0].map(was_misleading).contains(&true));
}

#[test]
fn after_a_crash_an_artifact_goes_on_from_its_snapshot_and_settings_fail() {
    let fate = |trial, _, steps_done| if trial == 2 && steps_done == 0 { crash() } else { Fate::Ends };
    let (outcome, all) = finished(World { fate, ..World::new(Kind::Artifact, trials(4)) });
    assert_eq!(outcome.warnings, ["trial 2 goes on in a new worker, because it crashed"]);
    assert!(all[2].train_steps == TRAINING_STEPS && all[2].failures.len() == 1);

    let (outcome, all) = finished(World { fate, ..World::new(Kind::Settings, trials(4)) });
    assert!(outcome.warnings.last().is_some_and(|warning| warning.starts_with("1 of ")));
    assert!(all[2].has_failed_by_fault() && all[2].score().is_none());
}

#[test]
fn a_failed_training_in_the_test_is_counted_and_withholds_the_confirmation() {
    let (sound, _) = finished(World::new(Kind::Settings, trials(12)));
    assert_eq!((sound.conclusion.as_str(), sound.test.episodes), ("Confirmed", 5));
    let fate = |trial, _, _| if trial == 13 { crash() } else { Fate::Ends };
    let (outcome, _) = finished(World { fate, ..World::new(Kind::Settings, trials(12)) });
    assert_eq!((outcome.conclusion.as_str(), outcome.test.episodes), ("Unconfirmed", 4));
    assert!(outcome.warnings[0].starts_with("only 4 of the winner's 5 trainings"));
}

#[test]
fn settings_that_never_work_end_the_search_with_their_cause() {
    let folder = tempdir().unwrap();
    let (result, _) = World { fate: |_, _, _| crash(), ..World::new(Kind::Settings, secs(1e4)) }.run(folder.path());
    assert_eq!(result.unwrap_err().to_string(), "none of 8 trials succeeded. In the last, it crashed");
    assert!(std::fs::read_to_string(folder.path().join("report.html")).unwrap().contains("Every trial failed"));
}

#[test]
fn trials_go_on_while_a_question_is_open() {
    let world = |asks| World { workers: 2, asks, ..World::new(Kind::Artifact, secs(200.0)) };
    let (outcome, trials) = finished(world(Asks::InVain));
    assert!(trials.len() + 1 >= finished(world(Asks::Never)).1.len() && trials.len() > 25);
    assert!(outcome.wall_secs <= 200.0 && outcome.warnings == ["no answer"]);
}

#[test]
fn an_answer_is_used_from_the_store() {
    let folder = tempdir().unwrap();
    World { asks: Asks::AndWaits, ..World::new(Kind::Artifact, trials(6)) }.run(folder.path()).0.unwrap();
    let xs: Vec<_> = stored_trials(folder.path()).iter().map(x_of).collect();
    assert_eq!(xs[1..4], [0.1, 0.2, 0.3]);
    assert_eq!(folder.path().join("exchanges").read_dir().unwrap().count(), 3);
}

#[test]
fn the_report_names_the_setting_that_matters_and_users_text_stays_text() {
    const HOSTILE: &str = "=1+1,\"</script>\"\n<!--";
    for kind in KINDS {
        let folder = tempdir().unwrap();
        let fate =
            |trial, _, _| if trial == 1 { Fate::Fails(Failure::new(Cause::Diverged, HOSTILE)) } else { Fate::Ends };
        let world = || World { workers: 4, fate, ..World::new(kind, trials(60)) };
        let write = || report::write::<Fake>(folder.path(), &world().request(), None, false).unwrap();
        World { interrupted_at: 100.0, ..world() }.run(folder.path()).0.unwrap_err();
        assert!(!write().finished && write().verdict == "This run has not finished");

        let outcome = world().run(folder.path()).0.unwrap();
        let page = std::fs::read_to_string(folder.path().join("report.html")).unwrap().replace(PLOTLY, "");
        assert!(page.contains("<b>x</b> mattered most") && page.contains(&outcome.conclusion));
        assert!(page.contains("<p id=own>&lt;") && page.contains("The learner diverged in 1 trial"));
        assert_eq!((page.matches("</script>").count(), page.matches("<!--").count()), (3, 1));

        let rows: Vec<_> = csv::Reader::from_path(write().csv).unwrap().into_records().map(Result::unwrap).collect();
        assert_eq!((rows.len(), &rows[1][8]), (stored_trials(folder.path()).len(), &*format!("'{HOSTILE}")));
        assert!(rows[0][3].parse::<f64>().is_ok());
    }
}

#[test]
fn a_report_replaces_nothing_but_an_earlier_one() {
    let folder = tempdir().unwrap();
    let world = World::new(Kind::Artifact, trials(1));
    let request = world.request();
    world.run(folder.path()).0.unwrap();
    let to = |name: &str| report::write::<Fake>(folder.path(), &request, Some(&folder.path().join(name)), false);
    assert!(to("own.html").is_ok() && to("own.html").is_ok());
    assert!(to("run.json").err().unwrap().to_string().contains("not an earlier report"));
}
