<?php

// Symfony's RedisAdapter. usage: php symfony_cache.php PORT

declare(strict_types=1);

use Symfony\Component\Cache\Adapter\RedisAdapter;
use Symfony\Contracts\Cache\ItemInterface;

require 'Symfony/Component/Cache/autoload.php';
require __DIR__ . '/support.php';

$server = server((int) $argv[1]);
$many = array_map(fn (int $number): string => "key-$number", range(0, 29));

foreach (['app', ''] as $namespace) {
    $cache = new RedisAdapter(RedisAdapter::createConnection("redis://127.0.0.1:$argv[1]"), $namespace);
    $server->set('other', 'kept');

    same(['first' => 1], $cache->get('a', function (ItemInterface $item): array {
        $item->expiresAfter(60);
        return ['first' => 1];
    }));
    same(['first' => 1], $cache->get('a', fn (): string => 'second'));
    expiresIn(60, $server, $namespace ? "$namespace:a" : 'a');
    same(true, $cache->delete('a'));
    same(false, $cache->hasItem('a'));

    same(true, $cache->save($cache->getItem('brief')->set(1)->expiresAfter(1)));
    usleep(1_200_000);
    same(false, $cache->getItem('brief')->isHit());

    $read = fn (): array => array_map(
        fn (ItemInterface $item): mixed => $item->get(),
        iterator_to_array($cache->getItems($many), false),
    );
    foreach ($cache->getItems($many) as $key => $item) {
        $cache->saveDeferred($item->set($key));
    }
    same(true, $cache->commit());
    same($many, $read());
    same(true, $cache->deleteItems(array_slice($many, 0, 10)));
    same(array_slice($many, 10), array_values(array_filter($read())));

    same(true, $cache->clear());
    same($namespace ? ['other'] : [], $server->keys('*'));
}
