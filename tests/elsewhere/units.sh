#!/bin/bash
# Under systemd: follows the comments of the example units, and then the manual's upgrade.
set -euo pipefail
trap 'echo "Line $LINENO failed."; journalctl --no-pager -n 30 -u procpool' ERR
export PROCPOOL_SOCKET=/run/procpool/procpool.sock

eventually() {
    for _ in {1..300}; do
        if "$@"; then return; fi
        sleep 0.2
    done
    return 1
}
answers() { [[ $(procpool call "$1" 2>/dev/null) == "$2" ]]; }
is_gone() { [[ ! -e /proc/$1 ]]; }
main_pid() { systemctl show --property MainPID --value procpool.service; }

uname -srm
systemctl --version | sed -n 1p
useradd --system --user-group --create-home --home-dir /var/lib/procpool procpool
echo 'def predict(numbers): return sum(numbers)' >/opt/model.py
cat >/etc/procpool.toml <<'END'
function = "/opt/model.py:predict"
size = 2
max-overflow = 0
wait-timeout = "2m"
preload = true
sandbox = true
http = 8000
END

echo "procpool.service: a start, a reload, a bad reload, and kill -9"
systemctl enable --now procpool.service
answers '[1, 2]' 3
echo 'def predict(numbers): return max(numbers)' >/opt/model.py
systemctl reload procpool.service
answers '[1, 2]' 2
cp /opt/model.py /opt/good.py && echo oops >/opt/model.py
if systemctl reload procpool.service 2>/dev/null; then false; fi
answers '[1, 2]' 2
cp /opt/good.py /opt/model.py
worker=$(procpool with -- printenv PROCPOOL_PID)
supervisor=$(main_pid)
((supervisor > 1)) && kill -9 "$supervisor"
eventually is_gone "$worker"
eventually answers '[1, 2]' 2
systemctl disable --now procpool.service

echo "procpool.socket: ten restarts under load"
mkdir -p /etc/systemd/system/procpool.socket.d
printf '[Socket]\nListenStream=127.0.0.1:8000\n' >/etc/systemd/system/procpool.socket.d/http.conf
systemctl enable --now procpool.socket
answers '[1, 2]' 2
clients=()
for client in 1 2 3 4; do
    until [[ -e /tmp/done ]]; do
        curl -s -d "[$client]" -w " $client %{http_code} %{time_total}\n" \
            "127.0.0.1:8000/call?key=[1-20]" || echo "curl failed"
    done >/tmp/replies.$client &
    clients+=($!)
done
for _ in {1..10}; do
    sleep 2
    systemctl restart procpool.service
done
touch /tmp/done
wait "${clients[@]}"
echo "$(cat /tmp/replies.* | wc -l) requests; the longest took" \
    "$(cut -d ' ' -f 4 /tmp/replies.* | sort -n | tail -n 1) s"
if grep -hv '^\(.\) \1 200 ' /tmp/replies.*; then false; fi
echo "The trial passed."
