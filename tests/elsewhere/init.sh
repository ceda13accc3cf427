#!/bin/bash
# The first process of a virtual machine that has no other init.
export PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin
mkdir -p /proc /dev /sys /tmp
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/0 /dev/stdin
ip link set lo up
# Each test takes many seconds on an emulated processor.
/checkout/tests/elsewhere/jobs.sh "loads_once or (wrappers and None) or (kill_9 and not burst) or \
    (none_of_it and kernel and (root or ordinary-fork) and not child) or (do_it_all and root-fork) or \
    (outlives_a_confined and kernel) or (past_a_limit and fork and 12) or calls_submits_and_maps" \
    2>&1 </dev/null | cat
sleep 1
echo o >/proc/sysrq-trigger
sleep 60
