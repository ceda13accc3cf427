<?php
// With phpredis. One argument is a call; several are sent to one worker, under a lease.

$pool = new Redis();
$pool->connect(getenv('PROCPOOL_SOCKET'));
// Never connect again unasked, which would lose a lease.
$pool->setOption(Redis::OPT_MAX_RETRIES, 0);
// procpool has the time limits. After one of phpredis's own, each reply is the previous request's.
$pool->setOption(Redis::OPT_READ_TIMEOUT, -1);

function ask(Redis $pool, string ...$words): mixed
{
    // phpredis throws most errors, but returns false for some, such as ERR.
    $reply = $pool->rawCommand(...$words);
    if ($reply === false) {
        throw new RedisException($pool->getLastError() ?? 'no reply');
    }
    return $reply;
}

$requests = array_slice($argv, 1);
try {
    if (count($requests) === 1) {
        echo ask($pool, 'CALL', 'default', $requests[0], 'NOWAIT'), "\n";
    } else {
        [$lease, $pid, $address] = ask($pool, 'CHECKOUT', 'default', 'NOWAIT');
        foreach ($requests as $request) {
            echo ask($pool, 'SEND', $lease, $request), "\n";
        }
        ask($pool, 'CHECKIN', $lease);
    }
} catch (RedisException $error) {
    [$advice, $status] = match (strtok($error->getMessage(), ' ')) {
        'FULL' => ['safe to try again', 75],
        'CRASHED' => ['it may have run', 70],
        default => throw $error,
    };
    fwrite(STDERR, "$advice: {$error->getMessage()}\n");
    exit($status);
}
