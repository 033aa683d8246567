//! Seeded random commands get the replies that Valkey gives.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use shardmap::engine::command::table::{COMMANDS, Effect};

use super::*;
use crate::harness::valkey::{Valkey, connect};

/// A word in capitals that [`Generator::word`] knows stands for a choice, and `?` after one makes it optional.
const SHAPES: &str = "get KEY, mget KEY KEY KEY?, strlen KEY, getrange KEY INDEX INDEX, \
    substr KEY INDEX INDEX, lcs KEY KEY LCS? LCS?, set KEY VALUE, set KEY VALUE, set KEY NUMBER, \
    set KEY VALUE SET SET? SET?, set KEY VALUE SET, setex KEY SECONDS VALUE, psetex KEY MILLIS VALUE, \
    mset KEY VALUE KEY NUMBER KEY?, setnx KEY VALUE, msetnx KEY VALUE KEY NUMBER, \
    msetex 2 KEY VALUE KEY NUMBER SET? SET?, msetex INDEX, getset KEY VALUE, getex KEY SET? SET?, \
    getdel KEY, delifeq KEY VALUE, append KEY VALUE, setrange KEY INDEX VALUE, getbit KEY INDEX, \
    bitcount KEY INDEX? INDEX? UNIT?, setbit KEY INDEX BIT, incr KEY, decr KEY, incrby KEY NUMBER, \
    decrby KEY NUMBER, incrbyfloat KEY FLOAT, incrbyfloat KEY NUMBER, set KEY FLOAT, ttl KEY, pttl KEY, \
    expiretime KEY, pexpiretime KEY, expire KEY SECONDS WHEN? WHEN?, pexpire KEY MILLIS WHEN?, \
    expireat KEY DATE WHEN?, pexpireat KEY MILLIDATE WHEN?, persist KEY, type KEY, exists KEY KEY?, \
    touch KEY KEY?, del KEY KEY?, unlink KEY, rename KEY KEY, renamenx KEY KEY, copy KEY KEY COPY?, \
    eval SCRIPT 2 KEY KEY VALUE, eval_ro SCRIPT 2 KEY KEY NUMBER, eval SCRIPT INDEX, evalsha x 0, \
    evalsha_ro x 1 KEY, ping VALUE? VALUE?, echo VALUE, select 0, nonsense KEY NUMBER?, get, \
    client getname, client setname KEY, client what, unwatch";
/// These go through every key, so no transaction has them.
const OTHER_SHAPES: &str = "dbsize, keys PATTERN, keys PATTERN, exec, discard, flushdb COPY";

const SCRIPTS: &[&str] = &[
    "return {KEYS[1], ARGV[1], 1, 2.9, true, false, 'x', nil, 3}",
    "return redis.call('get', KEYS[1])",
    "local reply = redis.call('incrby', KEYS[1], ARGV[1]) return reply",
    "redis.call('set', KEYS[2], ARGV[1]) local n = redis.call('incr', KEYS[1]) return n > 0",
    "return redis.pcall('rename', KEYS[1], KEYS[2])",
    "return {pcall(redis.call, 'append', KEYS[1], 0.1 + 0.2)}",
    "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end",
    "return redis.pcall('mget', unpack(KEYS))",
    "return redis.pcall('set', KEYS[1], 1e15, 'nx', 'get')",
    "return {redis.pcall('nothing'), redis.pcall('get'), redis.pcall(), redis.pcall('get', {})}",
    "return {redis.status_reply('FINE'), redis.error_reply('x'), redis.error_reply('-MY x')}",
    "return cjson.encode(cjson.decode('[1, 2.5, \"a/b\", null, {\"c\": true}]'))",
    "return redis.sha1hex(ARGV[1]):upper():match('%x%x')",
    "return {('a,b,,c'):gsub(',(%a?)', '<%1>', 2), ('abc'):find('c', -1), ('a.b'):find('.', 1, true)}",
    "return {unpack({1, 2, 3}, 2)}",
    "error('why')",
    "error({err = 'MY why'})",
    "return undefined",
    "global = 1",
    "return +",
];

struct Generator {
    random: StdRng,
    /// Makes relative times differ by far more than a run takes.
    times: u64,
}

impl Generator {
    fn pick(&mut self, choices: &str) -> String {
        Vec::from_iter(choices.split('|')).choose(&mut self.random).unwrap().to_string()
    }

    fn word(&mut self, kind: &str) -> Vec<String> {
        self.times += 1;
        let later = 10_000 * (self.times * 7919 % 100_003 + 1);
        let (max, min) = (i64::MAX, i64::MIN);
        let choices = match kind {
            "KEY" => "{t}a|{t}b|{t}c|{t}\r\n".into(),
            "VALUE" => "|a|ohmytext|mynewtext|a b|1|\0\u{fe}".into(),
            "NUMBER" => format!("0|1|-1|17|{max}|{min}|+5|05|-0| 1|9223372036854775808"),
            "FLOAT" => "0.1|-0.3|1e3|1e-18|2.5e-17|1e30|.5|5.|0x1.8|inf|nan|1e5000|1e| 1|".into(),
            "INDEX" => "0|1|2|7|-1|-2|-5|30|-30|x".into(),
            "BIT" => "0|1|1|2".into(),
            "UNIT" => "bit|BYTE|x".into(),
            "WHEN" => "nx|XX|gt|LT|x".into(),
            "SECONDS" => format!("{later}|{later}|{later}|0|-1|x|{max}|{min}"),
            "MILLIS" => format!("{later}000|{later}000|0|-1|{max}"),
            "DATE" => format!("9000000000|9000000001|1|0|-1|{max}"),
            "MILLIDATE" => format!("9000000000000|9000000000600|1|0|{max}"),
            "PATTERN" => r"*|?t?[a-b]|*[^a]|*\a|{t}[c-a|*t*b*|[|{t}[]a]|{t}??".into(),
            "SCRIPT" => return vec![SCRIPTS.choose(&mut self.random).unwrap().to_string()],
            "SET" | "LCS" | "COPY" => {
                let shape = self.pick(match kind {
                    "SET" => "nx|XX|get|keepttl|persist|ifeq VALUE|ex SECONDS|Px MILLIS|exat DATE|pxat MILLIDATE|ex",
                    "LCS" => "len|idx|idx withmatchlen|minmatchlen 2|x",
                    _ => "replace|db 0|db|x|sync",
                });
                return self.fill(&shape);
            }
            literal => literal.to_owned(),
        };
        vec![self.pick(&choices)]
    }

    fn fill(&mut self, shape: &str) -> Vec<String> {
        let mut words = Vec::new();
        for kind in shape.split(' ') {
            if !kind.ends_with('?') || self.random.random_bool(0.5) {
                words.extend(self.word(kind.trim_end_matches('?')));
            }
        }
        words
    }

    fn command(&mut self, shapes: &str) -> Vec<String> {
        let shape = self.pick(&shapes.replace(", ", "|"));
        self.fill(&shape)
    }

    /// One command, or a transaction.
    fn next(&mut self) -> Vec<Vec<String>> {
        match self.random.random_range(0..20) {
            // Valkey counts an expired key until it is touched.
            0 => vec![self.fill("exists {t}a {t}b {t}c {t}\r\n"), self.command(OTHER_SHAPES)],
            1..3 => {
                let watch =
                    [self.fill("watch KEY KEY?"), self.command("get KEY, incr KEY, set KEY 1")];
                let mut all = Vec::from(&watch[..2 * self.random.random_range(0..2)]);
                all.push(self.fill("multi"));
                all.extend((0..self.random.random_range(0..5)).map(|_| self.command(SHAPES)));
                all.push(self.command("exec, exec, exec, exec, discard, reset"));
                all
            }
            _ => vec![self.command(SHAPES)],
        }
    }
}

/// Times that count from the present differ by how far apart the two servers ran.
fn is_alike(found: &Value, expected: &Value, has_times: bool) -> bool {
    match (found, expected) {
        (Value::Int(a @ 5000..), Value::Int(b @ 5000..)) if has_times => a.abs_diff(*b) < 5000,
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_alike(a, b, has_times))
        }
        _ => found == expected,
    }
}

async fn compare(
    deployment: &Deployment,
    valkey: &Valkey,
    seed: u64,
    rounds: usize,
) -> Vec<String> {
    let protocol = ["resp2", "resp3"][seed as usize % 2];
    let client = |port| connect(format!("redis://127.0.0.1:{port}?protocol={protocol}"));
    let (ours, theirs) = (client(deployment.routers[0].port).await, client(valkey.port).await);
    let clients = [ours.unwrap(), theirs.unwrap()];
    let mut generator = Generator { random: StdRng::seed_from_u64(seed), times: 0 };
    let (mut answered, mut wrong) = (Vec::new(), Vec::new());
    let start = vec![vec!["flushdb".to_owned()]];
    for commands in [start].into_iter().chain((0..rounds).map(|_| generator.next())) {
        let has_times = commands.iter().any(|it| it[0].contains("ttl") || it[0].contains("time"));
        for words in &commands {
            let mut replies = [send(&clients[0], words).await, send(&clients[1], words).await];
            for reply in replies.iter_mut().filter(|_| words[0] == "keys") {
                if let Value::Array(keys) = reply {
                    keys.sort_by_key(|key| format!("{key:?}"));
                }
            }
            let [found, expected] = &replies;
            if !is_alike(found, expected, has_times) {
                wrong
                    .push(format!("{words:?} in {commands:?}\n{found:?}, and not\n{expected:?}\n"));
            }
            answered.push(words[0].clone());
        }
    }
    assert!(wrong.is_empty(), "seed {seed}:\n{}", wrong[..wrong.len().min(10)].concat());
    answered
}

#[tokio::test]
async fn random_commands_get_the_replies_of_valkey() {
    let (deployment, valkey) = (replicated(StoreKind::Valkey, 2).await, Valkey::start(&[]).await);
    let seeds = std::env::var("SEEDS").map_or(2, |count| count.parse().unwrap());
    let mut answered = BTreeSet::new();
    for seed in 0..seeds {
        answered.extend(compare(&deployment, &valkey, seed, 2000).await);
    }
    let on_keys = COMMANDS.iter().filter(|it| !matches!(it.effect, Effect::Router(_)));
    let untried = on_keys.map(|it| it.name).filter(|name| !answered.contains(*name));
    assert_eq!(Vec::from_iter(untried), ["time", "shardmap.setat"]);

    // What a client learns of a command is what Valkey would tell it.
    let clients = [deployment.routers[0].client().await, connect(valkey.url()).await.unwrap()];
    for name in COMMANDS.iter().map(|it| it.name).filter(|name| !name.contains('.')) {
        let describe = async |client| {
            let [row]: [Vec<Value>; 1] =
                call(client, &format!("COMMAND INFO {name}")).await.unwrap();
            [0, 1, 3, 4, 5].map(|field| row[field].clone())
        };
        assert_eq!(describe(&clients[0]).await, describe(&clients[1]).await);
    }
}
