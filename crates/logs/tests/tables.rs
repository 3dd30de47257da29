use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rlsmith_logs::{Columns, Logs, LogsSpec, read};

const CLEAN: &str = "Time,Temp °C,Level,Valve,Note
2024-01-31 23:58:00,100001.25,1,0.5,
2024-01-31 23:59:00,100002.5,2,0.25,ok
2024-02-01 00:00:00,100003.75,3,-0.5,
2024-02-01 00:01:00,100005,4,1.5,
2024-02-01 00:09:00,100006,5,0.75,
2024-02-01 00:10:00,100007,6,0.5,
";

fn load(name: &str, bytes: &[u8], columns: Columns) -> Result<Logs, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(name);
    std::fs::write(&file, bytes).unwrap();
    read(&LogsSpec { file, columns }, None)
}

fn plant(bytes: impl AsRef<[u8]>) -> Result<Logs, String> {
    let columns = Columns {
        observation: vec!["Temp °C".into(), "level".into()],
        action: vec!["valve".into()],
        reward: Some("level - 10 * action".into()),
        ..Columns::default()
    };
    load("plant.CSV", bytes.as_ref(), columns)
}

/// For each episode, each step's observation, action, reward and next observation.
fn steps(logs: &Logs) -> Vec<Vec<Vec<f64>>> {
    let observation = |index| {
        let mut values = vec![0.0; logs.observation_len()];
        logs.observation(index, &mut values);
        values
    };
    let episodes = logs.episodes().iter().map(|episode| {
        let own = episode.steps.clone().zip(episode.first_observation..);
        own.map(|(step, at)| {
            [observation(at), logs.action(step).into(), vec![logs.reward(step)], observation(at + 1)].concat()
        })
        .collect()
    });
    episodes.collect()
}

#[test]
fn a_gap_in_time_ends_an_episode_and_a_formula_gives_the_rewards() {
    let logs = plant(CLEAN).unwrap();
    let expected = [
        vec![
            vec![100_001.25, 1.0, 0.5, -3.0, 100_002.5, 2.0],
            vec![100_002.5, 2.0, 0.25, 0.5, 100_003.75, 3.0],
            vec![100_003.75, 3.0, -0.5, 9.0, 100_005.0, 4.0],
        ],
        vec![vec![100_006.0, 5.0, 0.75, -1.5, 100_007.0, 6.0]],
    ];
    assert_eq!(steps(&logs), expected);
    assert!(logs.notes.concat().contains("1 gap in time, across which nothing is learned; the first is at row 6"));
}

#[test]
fn a_file_reads_the_same_however_a_plant_exported_it() {
    let dated = |first: &str, second: &str| CLEAN.replace("2024-01-31 ", first).replace("2024-02-01 ", second);
    let (header, body) = CLEAN.split_once('\n').unwrap();
    let exports = [
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t").replace('\n', "\r\n"),
        CLEAN.replace(',', " | ").replace('\n', "\r"),
        format!("\u{feff}Line 4, \"north\"\n\nExported today\n{}", CLEAN.to_uppercase().trim_end()),
        format!("{header}\n,°C,m,%,\n{}{header}\n,,,,\n", body.replace('\n', "\n\n")),
        format!("{header}\n{}\n", body.lines().rev().collect::<Vec<_>>().join("\n")),
        CLEAN.lines().map(|line| format!("\"{}\"\r\n", line.replace(',', "\",\""))).collect(),
        dated("31/01/2024 ", "01/02/2024 "),
        dated("1/31/24 ", "2/1/24 "),
        dated("01/03/2024 ", "02/03/2024 "),
        dated("03/01/2024 ", "03/02/2024 "),
        dated("31.01.2024 ", "01.02.2024 ").replace(":00,", ","),
        dated("31-Jan-2024 ", "01-Feb-2024 "),
        dated("2024-01-31T", "2024-02-01T").replace(":00,", ":00.000+01:00,"),
        dated("2024-01-31,", "2024-02-01,").replace("Time", "Date,Time"),
        dated("", ""),
    ];
    let expected = steps(&plant(CLEAN).unwrap());
    for export in exports {
        assert_eq!(plant(&export).map(|logs| steps(&logs)).as_ref(), Ok(&expected), "{export}");
    }
    let wide: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    for bytes in [wide, latin] {
        assert_eq!(steps(&plant(bytes).unwrap()), expected);
    }
}

#[test]
fn a_missing_value_is_a_gap_and_a_mistake_names_its_row() {
    let logs = plant(CLEAN.replace("100002.5", "Bad")).unwrap();
    assert_eq!(steps(&logs).concat().iter().map(|step| step[1]).collect::<Vec<_>>(), [3.0, 5.0]);
    assert!(logs.notes.concat().contains("1 row with a missing value, left out as gaps; the first is row 3"));
    let cases = [
        ("\n2024-02-01 00:01:00,100005", "\r\n\r\n2024-02-01 00:01:00,hot", "row 6 has `hot` for `Temp °C`"),
        ("00:09:00", "soon", "row 6 has `2024-02-01 soon` for `Time`"),
        ("100005,", "\"100,005\",", "row 2 has a number with a point and row 5 one with a comma"),
        ("0.25,", "0,25,", "row 3 has 6 cells"),
        ("Level", "Levl", "no column `level` (did you mean `Levl`?)"),
        ("Note", "valve", "two columns are named"),
    ];
    for (old, new, words) in cases {
        let message = plant(CLEAN.replace(old, new)).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
    let message = load("own.csv", b"obs,action,reward\n1,2,\n3,4,\n", Columns::default()).unwrap_err();
    assert!(message.contains("column `reward` has no numbers"), "{message}");
}

#[test]
fn usual_names_need_no_task_file_and_whole_actions_are_choices() {
    let text = "episode,obs_1,obs_0,action,reward,done\na,1,2,0,1,False\n,3,4,2,5,TRUE\nb,5,6,1,0,no\nb,7,8,,,\n";
    let logs = load("own.csv", text.as_bytes(), Columns::default()).unwrap();
    let first = vec![vec![2.0, 1.0, 0.0, 1.0, 4.0, 3.0], vec![4.0, 3.0, 2.0, 5.0, 4.0, 3.0]];
    assert_eq!(steps(&logs), [first, vec![vec![6.0, 5.0, 1.0, 0.0, 8.0, 7.0]]]);
    assert_eq!(logs.episodes().iter().map(|episode| episode.terminated).collect::<Vec<_>>(), [true, false]);
    assert_eq!((logs.spaces.action.to_string(), logs.notes), ("Discrete(3)".into(), vec![]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn any_table_gives_sound_logs_or_a_message(body in "(1|2.5|,|,|,|;|\"|\n|\n|nan|1e99|true|-){0,60}") {
        let text = format!("time,obs,action,reward,done\n{body}");
        if let Ok(logs) = load("any.csv", text.as_bytes(), Columns::default()) {
            prop_assert!(steps(&logs).concat().concat().iter().all(|value| value.is_finite()) && logs.len() > 0);
        }
        prop_assert!(load("any.npz", text.as_bytes(), Columns::default()).is_err());
        prop_assert!(load("any.parquet", text.as_bytes(), Columns::default()).is_err());
    }
}
