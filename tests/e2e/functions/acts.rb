# See acts.py.
require 'set'

puts 'loading'
at_exit { File.write('saved', '') }

def count(ending)
  return enum_for(:count, ending) unless block_given?

  yield 1
  yield({ two: 'é' })
  fail_now if ending == 'badly'
end

def fail_now
  raise ArgumentError, "bad städt\nsecond line"
end

def act(request)
  case request
  when 'pid' then Process.pid
  when 'print' then puts "reply 5\nwrong"
  when 'fail' then fail_now
  when 'nan' then { a: [Float::NAN] }
  when 'set' then [Set[1]]
  when 'count' then count('well')
  when 'count badly' then count('badly')
  when 'child' then system('ls -l /proc/$$/fd >child')
  else request
  end
end

def size(request) = request.size.to_s

def together(requests)
  fail_now if requests.include?('fail')
  return requests.drop(1) if requests.include?('short')
  return count('well') if requests.include?('count')

  odd = { 'refuse' => ArgumentError.new('not this one'), 'nan' => Float::NAN }
  requests.map { |request| odd.fetch(request, "#{request} of #{requests.size}") }
end

abort 'run as a program' if __FILE__ == $PROGRAM_NAME
