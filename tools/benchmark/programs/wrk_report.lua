-- Ends wrk's output with one line of JSON.
function done(summary, latency)
    local failures = 0
    for _, count in pairs(summary.errors) do
        failures = failures + count
    end
    print(string.format('{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failures": %d}',
        summary.requests / summary.duration * 1e6,
        latency:percentile(50) / 1000, latency:percentile(99) / 1000, failures))
end
