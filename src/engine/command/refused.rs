//! Valkey's commands that are left out on purpose, so that their error can say why.

const FEATURES: [(&str, &str); 11] = [
    (
        "hashes, only strings",
        "hdel hexists hexpire hexpireat hexpiretime hget hgetall hgetdel hgetex hincrby \
         hincrbyfloat hkeys hlen hmget hmset hpersist hpexpire hpexpireat hpexpiretime hpttl \
         hrandfield hscan hset hsetex hsetnx hstrlen httl hvals",
    ),
    (
        "lists, only strings",
        "blmove blmpop blpop brpop brpoplpush lindex linsert llen lmove lmpop lpop lpos lpush \
         lpushx lrange lrem lset ltrim rpop rpoplpush rpush rpushx sort sort_ro",
    ),
    (
        "sets, only strings",
        "sadd scard sdiff sdiffstore sinter sintercard sinterstore sismember smembers smismember \
         smove spop srandmember srem sscan sunion sunionstore",
    ),
    (
        "sorted sets, only strings",
        "bzmpop bzpopmax bzpopmin geoadd geodist geohash geopos georadius georadius_ro \
         georadiusbymember georadiusbymember_ro geosearch geosearchstore zadd zcard zcount zdiff \
         zdiffstore zincrby zinter zintercard zinterstore zlexcount zmpop zmscore zpopmax zpopmin \
         zrandmember zrange zrangebylex zrangebyscore zrangestore zrank zrem zremrangebylex \
         zremrangebyrank zremrangebyscore zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan \
         zscore zunion zunionstore",
    ),
    (
        "streams, only strings",
        "xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup \
         xrevrange xsetid xtrim",
    ),
    ("HyperLogLogs, only strings", "pfadd pfcount pfmerge"),
    ("bit commands but SETBIT, GETBIT and BITCOUNT", "bitfield bitfield_ro bitop bitpos"),
    (
        "publish/subscribe",
        "psubscribe publish pubsub punsubscribe spublish ssubscribe subscribe sunsubscribe \
         unsubscribe",
    ),
    ("functions, only EVAL", "fcall fcall_ro"),
    ("database but 0", "move swapdb"),
    ("dumps; use shardmap export and import", "dump migrate restore"),
];

/// What the command of this name, in lower case, belongs to.
pub(super) fn feature_of(name: &[u8]) -> Option<&'static str> {
    let has = |names: &str| names.split(' ').any(|it| it.as_bytes() == name);
    FEATURES.iter().find(|(_, names)| has(names)).map(|(feature, _)| *feature)
}
