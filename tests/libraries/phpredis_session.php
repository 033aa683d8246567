<?php

// PHP's sessions, stored by phpredis. usage: php phpredis_session.php PORT

declare(strict_types=1);

require __DIR__ . '/support.php';

$server = server((int) $argv[1]);
ini_set('session.save_handler', 'redis');
ini_set('session.save_path', "tcp://127.0.0.1:$argv[1]");

function visit(): int
{
    session_start();
    $visits = $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
    session_write_close();
    return $visits;
}

same([1, 2, 3], [visit(), visit(), visit()]);
$key = 'PHPREDIS_SESSION:' . session_id();
same('visits|i:3;', $server->get($key));
expiresIn(1440, $server, $key);

// A request that changes nothing still renews the session.
$server->expire($key, 60);
session_start();
session_write_close();
expiresIn(1440, $server, $key);

session_start();
session_regenerate_id(true);
session_write_close();
same(0, $server->exists($key));
same(4, visit());

ini_set('redis.session.locking_enabled', '1');
$lock = 'PHPREDIS_SESSION:' . session_id() . '_LOCK';
session_start();
same(false, $server->set($lock, 'rival', ['nx']));
session_write_close();
same(0, $server->exists($lock));
same(5, visit());

session_start();
session_destroy();
same([], $server->keys('*'));
