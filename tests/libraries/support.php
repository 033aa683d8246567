<?php

declare(strict_types=1);

// The libraries report most failures as warnings.
set_error_handler(function (int $level, string $message, string $file, int $line): never {
    throw new ErrorException($message, 0, $level, $file, $line);
}, E_WARNING | E_NOTICE | E_USER_WARNING);

function same(mixed $expected, mixed $actual): void
{
    if ($expected !== $actual) {
        throw new Exception('expected ' . json_encode($expected) . ', got ' . json_encode($actual));
    }
}

/** An empty database, and a client that sees what a library really stored. */
function server(int $port): Redis
{
    $server = new Redis();
    $server->connect('127.0.0.1', $port);
    same(true, $server->flushDb());
    return $server;
}

function expiresIn(int $seconds, Redis $server, string $key): void
{
    $ttl = $server->ttl($key);
    same($seconds, $seconds - 10 < $ttl && $ttl <= $seconds ? $seconds : $ttl);
}
