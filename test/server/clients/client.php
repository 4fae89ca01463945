<?php
// Uses PHP's Memcached class. The arguments are a port, 'text' or 'binary', and perhaps a user and a password.
function check($actual, $expected) {
    if ($actual !== $expected) throw new Exception(var_export($actual, true) . ' is not ' . var_export($expected, true));
}

$client = new Memcached();
$client->setOption(Memcached::OPT_BINARY_PROTOCOL, $argv[2] === 'binary');
$client->setOption(Memcached::OPT_TCP_NODELAY, true);
if ($argc > 3) $client->setSaslAuthData($argv[3], $argv[4]);
$client->addServer('127.0.0.1', (int) $argv[1]);

check($client->flush(), true);
$user = ['name' => 'é', 'long' => str_repeat('compressible ', 5000)];
check($client->set('user', $user, 60), true);
check($client->get('user'), $user);
$many = [];
for ($index = 0; $index < 300; $index++) $many["key$index"] = $index;
check($client->setMulti($many), true);
check($client->getMulti([...array_keys($many), 'absent']), $many);
check($client->add('user', 1), false);
check($client->replace('absent', 1), false);
$cas = $client->get('key1', null, Memcached::GET_EXTENDED)['cas'];
check([$client->cas($cas, 'key1', 5), $client->cas($cas, 'key1', 6)], [true, false]);
check([$client->increment('key1', 5), $client->decrement('key1', 20)], [10, 0]);
check($client->touch('key1', 60), true);
check([$client->delete('key1'), $client->get('key1'), $client->getResultCode()], [true, false, Memcached::RES_NOTFOUND]);
check(current($client->getStats())['curr_items'], 300);
check(current($client->getVersion()), '1.6.18');
if ($argv[2] === 'binary') check($client->increment('fresh', 1, 7, 60), 7);
else check(count($client->getAllKeys()), 300);
echo "done\n";
