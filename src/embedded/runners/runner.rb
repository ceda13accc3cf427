# frozen_string_literal: true

# Serves a Ruby method, in the tagged framing of procpool-worker(7).
# usage: runner.rb FILE NAME json|text|bytes single|vectorized
module ProcpoolRunner
  MAX_SUMMARY = 1000
  MAX_TRACEBACK = 8000
  FILE, NAME, DATA, MODE = ARGV.shift(4)
  FORM = DATA == 'json' ? 'JSON' : DATA
  REQUESTS = IO.new(3, 'rb')
  ANSWERS = IO.new(4, 'wb')

  # A request or a result of the wrong form. It has no traceback worth showing.
  class Unfit < StandardError; end

  # Keeps descriptors 3 and 4 from the children that the function forks.
  module CloseInFork
    def _fork
      super.tap do |pid|
        [REQUESTS, ANSWERS].each(&:close) if pid.zero? && !ProcpoolRunner.may_be_template
      end
    end
  end

  # Turns requests into values, and results into messages.
  module Codec
    module_function

    def decode(request)
      return request if DATA == 'bytes'

      text = utf8(request)
      DATA == 'json' ? JSON.parse(text.delete_prefix("\uFEFF")) : text
    rescue JSON::JSONError, EncodingError => e
      raise Unfit, "the request is not #{FORM}: #{e.message.scrub[0, MAX_SUMMARY]}"
    end

    def encode(value)
      return JSON.generate(value).tap { check_json(value) } if DATA == 'json'
      raise TypeError, "its type is #{value.class}" unless value.is_a?(String)

      DATA == 'text' ? utf8(value) : value
    rescue JSON::JSONError, EncodingError, TypeError => e
      raise Unfit, "the result is not #{FORM}: #{e.message}"
    end

    def utf8(string)
      unlabelled = [Encoding::BINARY, Encoding::US_ASCII].include?(string.encoding)
      text = unlabelled ? string.dup.force_encoding('UTF-8') : string.encode('UTF-8')
      text.valid_encoding? ? text : raise(EncodingError, 'it is not valid UTF-8')
    end

    # Left alone, the json library would turn a Set into the string "#<Set: {1}>".
    def check_json(value)
      case value
      when Hash then check_json(value.values)
      when Array then value.each { |item| check_json(item) }
      when String, Symbol, Integer, Float, true, false, nil then nil
      else
        fallback = value.class.instance_method(:to_json).owner.name&.start_with?('JSON::')
        raise TypeError, "JSON has no #{value.class}" if fallback
      end
    end

    def message(kind, body) = "#{kind} #{body.bytesize}\n".b << body.b

    # The message for an error: a line that sums it up, and then the backtrace.
    def failure(error)
      return message('error', error.message) if error.is_a?(Unfit)

      summary = "#{error.class}: #{error.message.scrub[/.*/]}"[0, MAX_SUMMARY]
      message('error', error.backtrace ? "#{summary.b}\n#{backtrace(error).b}" : summary)
    end

    def backtrace(error)
      lines = error.full_message(highlight: false, order: :top).scrub.lines
      lines.grep_v(/^\tfrom (#{Regexp.escape(__FILE__)}|<internal:)/o).join[0, MAX_TRACEBACK].chomp
    end
  end

  class << self
    include Codec

    attr_reader :may_be_template

    def main
      [REQUESTS, ANSWERS].each { |channel| channel.close_on_exec = true }
      Process.singleton_class.prepend(CloseInFork)
      $stdout.sync = ANSWERS.sync = true
      @function = load_function
      require 'json' # Only now, so that the file's Gemfile can choose the version.
      @may_be_template = true
      yield if block_given?
      await_first_call
      while (header = REQUESTS.gets("\n"))
        requests = read_calls(header)
        MODE == 'vectorized' ? answer_together(requests) : requests.each { |one| answer(one) }
      end
    end

    private

    # --preload forks its workers here, and those do need the descriptors.
    def await_first_call
      ANSWERS.write("ready\n")
      @may_be_template = true
      REQUESTS.eof?
      @may_be_template = false
    end

    def read_calls(header)
      kind, number = header.split
      return [REQUESTS.read(number.to_i)] if kind == 'call'

      Array.new(number.to_i) { read_calls(REQUESTS.gets("\n")).first }
    end

    # The block's value, or what it raised. Even `exit` only fails the call, except in a fork.
    def attempt
      yield
    rescue Exception => e # rubocop:disable Lint/RescueException
      e.is_a?(SignalException) || ANSWERS.closed? ? raise : e
    end

    def answer(request)
      reply = attempt do
        result = @function.call(decode(request))
        result.is_a?(Enumerator) ? send_parts(result) : encode(result)
      end
      ANSWERS.write(final_message(reply))
    end

    def send_parts(values)
      ending = DATA == 'json' ? "\n" : ''
      values.each_entry { |value| ANSWERS.write(message('part', encode(value) + ending)) }
      ''
    end

    def final_message(reply) = reply.is_a?(Exception) ? failure(reply) : message('reply', reply)

    def answer_together(requests)
      decoded = requests.map { |request| attempt { decode(request) } }
      results = call_with_list(decoded.grep_v(Unfit))
      answers = decoded.map do |value|
        result = value.is_a?(Unfit) ? value : results.shift
        final_message(result.is_a?(Exception) ? result : attempt { encode(result) })
      end
      ANSWERS.write(answers.join)
    end

    def call_with_list(values)
      results = values.empty? ? [] : attempt { as_list(@function.call(values.dup), values.size) }
      results.is_a?(Exception) ? [results] * values.size : results
    end

    def as_list(results, count)
      unless results.is_a?(Array)
        raise Unfit, "a vectorized function must return a list, not #{results.class}"
      end
      return results.dup if results.size == count

      raise Unfit, "the function took a list of #{count} and returned one of #{results.size}"
    end

    # NAME is a method at the top of the file, or one of a constant, as in `Model.predict`.
    def load_function
      error = attempt { require File.expand_path(FILE) }
      abort backtrace(error) if error.is_a?(Exception)
      constant, _, name = NAME.rpartition('.')
      owner = constant.empty? ? TOPLEVEL_BINDING.receiver : Object.const_get(constant)
      functions = functions_of(owner)
      functions.fetch(name.to_sym) do
        names = functions.empty? ? 'none' : functions.keys.sort.join(', ')
        abort "#{FILE} has no function #{NAME}; it has: #{names}"
      end
    end

    # Not what every object has, or a wrong name could serve `system`.
    def functions_of(owner)
      method = Kernel.instance_method(:method)
      found = (owner.methods + owner.private_methods).to_h { [_1, method.bind_call(owner, _1)] }
      found.select { |_, each| each.source_location && ![Kernel, Module].include?(each.owner) }
    end
  end
end

ProcpoolRunner.main if $PROGRAM_NAME == __FILE__
