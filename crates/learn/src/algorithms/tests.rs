//! What must hold of every registered algorithm.

use std::collections::BTreeSet;

use rlsmith_env::Space;
use serde_json::{Value, json};

use super::*;
use crate::settings::{Range, shared};

fn named(name: &str) -> Algorithm {
    Algorithm::parse(name).unwrap()
}

/// Discrete, bounded, wide, unbounded and mixed actions.
fn spaces() -> [Spaces; 5] {
    let real = |bound: f64| Space::continuous(&[-bound], &[bound]);
    [Space::discrete(3), real(1.0), real(1e6), real(f64::INFINITY), Space::tuple([real(1.0), Space::discrete(2)])]
        .map(|action| Spaces::new(real(1.0), action))
}

#[test]
fn every_default_and_search_range_is_valid() {
    for algorithm in Algorithm::all() {
        let table = Spaces::new(Space::discrete(4), Space::discrete(2));
        let spaces = spaces().into_iter().chain([table]).find(|spaces| algorithm.suits(spaces).is_ok()).unwrap();
        for setting in algorithm.settings() {
            let default: Value = serde_json::from_str(setting.default).unwrap();
            assert_eq!(setting.kind.check(&default), Some(default.clone()), "{}", setting.name);
            let searched = match setting.search {
                Range::Fixed => vec![default],
                Range::Linear(low, high) | Range::Log(low, high) | Range::NearOne(low, high) => {
                    vec![json!(low), json!(high)]
                }
                Range::Ordered(list) | Range::Unordered(list) => serde_json::from_str(list).unwrap(),
            };
            for value in searched {
                let mut config = Config::new(algorithm);
                config.set(setting.name, &value).unwrap();
                assert!(config.settings().n_envs > 0);
                assert!(flops_per_step(&config, &spaces) > 0.0 && memory_bytes(&config, &spaces, 1000) > 0.0);
                config.build(&mut Context::new(config.settings(), spaces.clone(), 0, 1).unwrap()).unwrap();
            }
        }
    }
}

#[test]
fn no_name_is_declared_twice() {
    assert_eq!(NAMES.iter().collect::<BTreeSet<_>>().len(), NAMES.len());
    for algorithm in Algorithm::all() {
        assert_eq!(Config::new(algorithm).values().len(), algorithm.settings().count(), "{algorithm}");
    }
    for name in setting_names() {
        let uses = uses_of(name).unwrap();
        let is_read_around = uses.len() > 1 || groups::ROLLOUTS.iter().any(|setting| setting.name == name);
        assert_eq!(is_read_around, shared::NAMES.contains(&name), "`{name}` is shared only if it must be");
        let first = uses[0].1;
        assert!(uses.iter().all(|(_, other)| (other.help, other.live) == (first.help, first.live)), "{name}");
    }
    assert!(shared::NAMES.iter().all(|name| uses_of(name).is_ok()));
}

#[test]
fn the_listing_keeps_each_algorithms_order() {
    for algorithm in Algorithm::all() {
        let listed = setting_names().into_iter().filter(|name| algorithm.setting(name).is_some());
        assert!(listed.eq(Config::new(algorithm).values().keys()), "{algorithm}");
        assert_eq!(algorithm.has_replay(), algorithm.setting("buffer_size").is_some(), "{algorithm}");
    }
}

#[test]
fn an_algorithm_is_shown_and_stored_as_its_name() {
    for algorithm in Algorithm::all() {
        let name = algorithm.name();
        assert_eq!(format!("{algorithm} {algorithm:?} {}", json!(algorithm)), format!("{name} {name} \"{name}\""));
        assert_eq!(serde_json::from_value::<Algorithm>(json!(name)).unwrap(), algorithm);
        assert_eq!(Algorithm::parse(&format!(" {}", name.to_uppercase())), Ok(algorithm));
    }
    assert!(Algorithm::parse("tdd3").unwrap_err().contains("did you mean `td3`?"));
    assert!(serde_json::from_value::<Algorithm>(json!("tdd3")).unwrap_err().to_string().contains("`td3`"));
}

#[test]
fn the_default_suits_every_space_and_the_others_say_what_they_need() {
    assert!(spaces().iter().all(|spaces| Algorithm::default().suits(spaces).is_ok()));
    let suited = |name| spaces().map(|spaces| named(name).suits(&spaces).is_ok());
    assert_eq!(suited("dqn"), [true, false, false, false, false]);
    assert_eq!([suited("sac"), suited("td3")], [[false, true, true, false, false]; 2]);
    let message = named("sac").suits(&spaces()[3]).unwrap_err();
    assert!(message.starts_with("sac needs actions with finite bounds") && message.ends_with("ppo takes any"));
}

#[test]
fn some_settings_matter_only_in_some_spaces() {
    let matters = |algorithm, name| spaces().map(|spaces| named(algorithm).setting(name).unwrap().matters(&spaces));
    assert_eq!(matters("ppo", "noise_correlation"), [false, true, true, true, true]);
    assert_eq!(matters("dqn", "noise_correlation"), [true; 5]);
    assert_eq!(matters("ppo", "scale_wide_actions"), [false, false, true, false, false]);
}

#[test]
fn a_short_training_updates_sooner_and_more_often() {
    let fitted = |name, steps, n_envs| Config::new(named(name)).fitted_to(steps, n_envs);
    assert_eq!(fitted("ppo", 1_000_000, 8), [("n_steps", 128), ("batch_size", 256)]);
    assert_eq!(fitted("ppo", 2400, 2), [("n_steps", 100), ("batch_size", 50)]);
    assert_eq!(fitted("dqn", 3000, 1), [("learning_starts", 300), ("target_update_interval", 100)]);
    assert_eq!(fitted("sac", 1_000_000, 4), [("learning_starts", 500), ("gradient_steps", 4)]);
    for algorithm in Algorithm::all() {
        let mut config = Config::new(algorithm);
        for (name, value) in config.fitted_to(1, 64) {
            config.set(name, &json!(value)).unwrap();
        }
    }
}
