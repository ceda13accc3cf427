# With redis-rb. One argument is a call; several are sent to one worker, under a lease.
require "redis"

pool = Redis.new(
  path: ENV.fetch("PROCPOOL_SOCKET"),
  reconnect_attempts: 0, # Never send a request again.
  read_timeout: 7 * 86_400 # procpool has the time limits. Since version 5, 0 is not "for ever".
)

begin
  if ARGV.size == 1
    puts pool.call("CALL", "default", ARGV[0], "NOWAIT")
  else
    lease, _pid, _address = pool.call("CHECKOUT", "default", "NOWAIT")
    ARGV.each { |request| puts pool.call("SEND", lease, request) }
    pool.call("CHECKIN", lease)
  end
rescue Redis::CommandError => e
  case e.message.split.first
  when "FULL"
    warn "safe to try again: #{e.message}"
    exit 75
  when "CRASHED"
    warn "it may have run: #{e.message}"
    exit 70
  else
    raise
  end
end
