# shouter.py, for Ruby.
$stdout.sync = true
sleep ARGV[0].to_f
puts "model loaded"
$stdin.each_line do |line|
  sleep 0.05
  puts line.strip.upcase
end
