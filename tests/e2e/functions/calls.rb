# See calls.py.
def touch(name) = File.write(name, '')

def endless(_)
  Enumerator.new do |parts|
    (0..).each do |number|
      parts << number
      sleep 0.005
    end
  ensure
    touch('closed')
  end
end

def until_go(_)
  Enumerator.new do |parts|
    touch('started')
    sleep 0.005 while !File.exist?('go') && parts << 0
    touch('finished')
  end
end

def spin(call)
  touch('started')
  nil until call.cancelled
  touch('noticed')
end

def catching(call)
  call.reject('caught')
rescue Exception # rubocop:disable Lint/RescueException
  nil
end

def typed_parts(call)
  Enumerator.new do |parts|
    call.reply_type = 'text/csv'
    parts << 1
  end
end

def act(request, call)
  case request
  when 'spin' then spin(call)
  when 'reject' then call.reject('no städt')
  when 'status' then call.reject('gone', call.params['status'].to_i)
  when 'catch' then catching(call)
  when 'type' then call.reply_type = call.params['type']
  when 'typed parts' then return typed_parts(call)
  when 'print' then puts 'working'
  end
  { id: call.id, params: call.params, headers: call.headers, cancelled: call.cancelled }
end

def together(requests, call)
  requests.zip(call).map do |request, each|
    request == 'reject' ? each.reject('not this one') : each.params.fetch('n', 'none')
  end
end

def with_default(_, call = 'default') = call

def form(request, call)
  show = ->(item) { item.is_a?(String) ? item : [item.name, item.data.unpack1('H*')] }
  { request: request.size, params: call.params, files: call.files.transform_values(&show),
    all: %w[f a q no].map { |name| call.all(name).map(&show) } }
end

def kinds(request) = ['städt', { n: 1 }, Object.new, [{ n: 1 }, { n: 2 }].each][request.size]
