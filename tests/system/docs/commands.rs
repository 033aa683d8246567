//! Compares the list of Redis commands with the table that a router works from.

use itertools::Itertools;
use shardmap::engine::command::table::COMMANDS;

use super::page;

#[test]
fn every_command_is_listed_once_and_says_whether_it_needs_replication() {
    let page = page("reference/redis.md");
    let section = page.split("\n## ").find(|section| section.starts_with("Commands")).unwrap();
    let listed = section.lines().filter(|line| line.starts_with("| `")).flat_map(|row| {
        let (_, names, needs) = row.split('|').next_tuple().unwrap();
        let names = names.split('`').skip(1).step_by(2).map(|it| it.split(' ').next().unwrap());
        names.map(move |name| (name.to_lowercase(), needs.trim() == "Yes"))
    });
    let table = COMMANDS.iter().map(|command| (command.name.to_owned(), command.needs_primary()));
    assert_eq!(listed.sorted().collect_vec(), table.sorted().collect_vec());
}
