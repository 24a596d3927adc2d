use std::fs::{self, File, Permissions};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rand::prelude::*;
use tempfile::TempDir;
use tensorlift_cache::{Cache, Disk, EntryState};

use crate::{ROOMY, get, info};

const BLOCK: u64 = 4096;

fn private_dir() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap()
}

fn disk(dir: impl AsRef<Path>) -> Disk {
    Disk::new(dir.as_ref(), "build", 1000 * BLOCK)
}

/// The compiles and disk hits of a new cache that asks for these lengths.
fn process(disk: Disk, lengths: Range<usize>) -> (u64, u64) {
    let cache = Cache::new(ROOMY, Some(disk));
    let site = cache.site(info("a"));
    lengths.for_each(|length| drop(get(&site, length)));
    (cache.totals().compilations, cache.totals().disk_hits)
}

fn files(dir: &TempDir) -> Vec<PathBuf> {
    disk(dir).entries().unwrap().iter().map(|e| dir.path().join("code").join(&e.file)).collect()
}

fn age(path: &Path, seconds: u64) {
    let then = SystemTime::now() - Duration::from_secs(seconds);
    File::open(path).unwrap().set_modified(then).unwrap();
}

#[test]
fn a_second_cache_compiles_nothing_unless_its_build_differs() {
    let dir = private_dir();
    assert_eq!(process(disk(&dir), 0..3), (3, 0));
    assert_eq!(process(disk(&dir), 0..3), (0, 3));
    assert_eq!(process(Disk::new(dir.path(), "other", 100 * BLOCK), 0..1), (1, 0));
    let entries = disk(&dir).entries().unwrap();
    let others: Vec<_> = entries.iter().filter(|e| e.state == EntryState::OtherBuild).collect();
    assert_eq!((entries.len(), others.len(), &*others[0].signature), (4, 1, "ids: int32[0]"));
}

#[test]
fn any_damage_is_a_miss_and_heals() {
    let dir = private_dir();
    process(disk(&dir), 0..1);
    let file = files(&dir).remove(0);
    process(disk(&dir), 1..2);
    let other = files(&dir).into_iter().find(|other| *other != file).unwrap();
    let whole = fs::read(&file).unwrap();
    let truncated = (0..whole.len()).map(|length| whole[..length].to_vec());
    let flipped = (0..whole.len()).map(|i| [&whole[..i], &[!whole[i]], &whole[i + 1..]].concat());
    for damaged in truncated.chain(flipped).chain([fs::read(other).unwrap()]) {
        fs::write(&file, damaged).unwrap();
        assert!(disk(&dir).entries().unwrap().iter().any(|e| e.state != EntryState::Usable));
        assert_eq!(process(disk(&dir), 0..1), (1, 0));
        assert_eq!(fs::read(&file).unwrap(), whole);
    }
}

#[test]
fn a_wrong_header_under_a_right_checksum_is_listed() {
    const BODY: usize = "tensorlift code\n".len() + 1 + blake3::OUT_LEN;
    let dir = private_dir();
    process(disk(&dir), 0..1);
    let file = files(&dir).remove(0);
    let (whole, rng) = (fs::read(&file).unwrap(), &mut SmallRng::seed_from_u64(1));
    let mut damaged = 0;
    for _ in 0..2000 {
        let mut body = whole[BODY..].to_vec();
        for _ in 0..rng.random_range(1..4) {
            *body.choose_mut(rng).unwrap() = rng.random();
        }
        let checksum = blake3::hash(&body);
        fs::write(&file, [&whole[..BODY - blake3::OUT_LEN], checksum.as_bytes(), &body].concat())
            .unwrap();
        let [entry] = &disk(&dir).entries().unwrap()[..] else { panic!("there is one file") };
        damaged += usize::from(entry.state == EntryState::Damaged);
    }
    assert!(damaged > 1000, "{damaged}");
}

#[test]
fn the_least_recently_used_files_make_room() {
    let dir = private_dir();
    let small = || Disk::new(dir.path(), "build", 3 * BLOCK);
    for length in 0..3 {
        process(small(), length..length + 1);
        age(files(&dir).last().unwrap(), 100 - length as u64);
    }
    assert_eq!(process(small(), 0..1), (0, 1));
    process(small(), 3..4);
    let mut kept: Vec<_> = small().entries().unwrap().into_iter().map(|e| e.signature).collect();
    kept.sort();
    assert_eq!(kept, ["ids: int32[0]", "ids: int32[2]", "ids: int32[3]"]);
}

#[test]
fn the_budget_holds_after_many_writers_and_a_lost_tally() {
    let dir = private_dir();
    let small = || Disk::new(dir.path(), "build", 20 * BLOCK);
    std::thread::scope(|s| (0..8).for_each(|i| drop(s.spawn(move || process(small(), i..60)))));
    assert!(small().entries().unwrap().iter().all(|entry| entry.state == EntryState::Usable));
    fs::remove_file(dir.path().join("code/tally")).unwrap();
    for length in 100..130 {
        process(small(), length..length + 1);
        assert!(small().usage().unwrap().0 <= 20);
    }
}

#[test]
fn code_is_private_and_not_loaded_if_others_can_write_it() {
    let dir = private_dir();
    process(disk(&dir), 0..1);
    let code = dir.path().join("code");
    for (path, private) in [(dir.path(), 0o700), (&code, 0o700), (&files(&dir)[0], 0o600)] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, private);
        for open in [0o020, 0o002] {
            fs::set_permissions(path, Permissions::from_mode(private | open)).unwrap();
            assert_eq!(process(disk(&dir), 0..1), (1, 0), "{path:?}");
        }
        fs::set_permissions(path, Permissions::from_mode(private)).unwrap();
        assert_eq!(process(disk(&dir), 0..1), (0, 1));
    }
}

#[test]
fn a_folder_that_cannot_be_made_costs_only_compiles() {
    let dir = private_dir();
    fs::write(dir.path().join("file"), "").unwrap();
    assert_eq!(process(disk(dir.path().join("file/cache")), 0..2), (2, 0));
}

#[test]
fn clearing_takes_entries_and_abandoned_writes_and_nothing_else() {
    let dir = private_dir();
    process(disk(&dir), 0..2);
    let code = dir.path().join("code");
    for (name, seconds) in [(".unfinished-dead", 600), (".unfinished-live", 0), ("notes.txt", 600)]
    {
        fs::write(code.join(name), "").unwrap();
        age(&code.join(name), seconds);
    }
    disk(&dir).clear().unwrap();
    let mut left: Vec<_> = fs::read_dir(code).unwrap().map(|f| f.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, [".unfinished-live", "notes.txt"]);
}
