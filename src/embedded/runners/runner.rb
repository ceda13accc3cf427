# frozen_string_literal: true

# Serves a Ruby method, in the second tagged framing of procpool-worker(7).
# usage: runner.rb FILE NAME json|text|bytes single|vectorized
module ProcpoolRunner
  FILE, NAME, DATA, MODE = ARGV.shift(4)

  require_relative 'runner_values'
  require_relative 'runner_channel'

  class << self
    include Codec

    def main
      if ENV.key?('PROCPOOL_CONCURRENCY')
        abort '--concurrency needs an async function, which only Python and Node have; ' \
              'use --size for more workers'
      end
      Channel.open
      $stdout.sync = true
      @function = load_function
      require 'json' # Only now, so that the file's Gemfile can choose the version.
      kind, name = parameters_of(@function)[1]
      @call_parameter = kind if name == :call && %i[req keyreq].include?(kind)
      Channel.greet(@call_parameter ? ['params'] : []) { yield if block_given? }
      from_load = Thread.list
      while (calls = Channel.next_batch)
        MODE == 'vectorized' ? answer_together(calls) : calls.each { |call| answer(call) }
      end
      await_threads(from_load)
    end

    private

    # A wrapper such as `def f(...) = super` takes what the method behind it takes.
    def parameters_of(method)
      own = method.parameters
      passes_on = own.first(2).assoc(:rest) && method.super_method
      passes_on ? parameters_of(method.super_method) : own
    end

    # Ruby would kill those that calls have left. They have until the stop signal that follows
    # --exit-timeout. The library Timeout has a thread that never ends.
    def await_threads(from_load)
      while (thread = (Thread.list - from_load).find { _1.name != 'Timeout' })
        attempt { thread.join(1) } # It raises what the thread died of.
      end
    rescue SignalException
      nil
    end

    # The block's value, or what it raised. Even `exit` only fails the call, except in a fork.
    def attempt
      yield
    rescue Exception => e # rubocop:disable Lint/RescueException
      e.is_a?(SignalException) || Channel.in_fork? ? raise : e
    end

    # The block gives `call`, if the function takes it.
    def invoke(value)
      case @call_parameter
      when :req then @function.call(value, yield)
      when :keyreq then @function.call(value, call: yield)
      else @function.call(value)
      end
    end

    def answer(call)
      reply = attempt do
        result = invoke(decode(call.request)) { CallArgument.new(call) }
        result.is_a?(Enumerator) ? send_parts(call, result) : encode(call, result)
      end
      Channel.finish([call], call.answer(reply))
    end

    # Leaving by `break` runs the generator's `ensure`, and none of its `rescue` can stop that.
    def send_parts(call, values)
      values.each_entry do |value|
        break if call.rejection

        Channel.send_part(call.content('part', encode(call, value, "\n")))
        Channel.look
        break if call.cancel == 'stream'
      end
      call.cancel == 'stream' ? Unfit.new('the call was cancelled') : ''
    end

    def answer_together(calls)
      decoded = calls.map { |call| [call, attempt { decode(call.request) }] }
      unfit, fit = decoded.partition { |_, value| value.is_a?(Unfit) }
      answers = unfit.map { |call, error| call.answer(error) }
      answers += call_with_list(*fit.transpose) unless fit.empty?
      Channel.finish(calls, answers.join)
    end

    def call_with_list(calls, values)
      results = attempt do
        as_list(invoke(values) { calls.map { |call| CallArgument.new(call) } }, calls.size)
      end
      if results.is_a?(Exception)
        return calls.map { |call| call.answer(results, calls.size > 1 ? 'batch-error' : 'error') }
      end

      calls.zip(results).map do |call, result|
        call.answer(result.is_a?(Exception) ? result : attempt { encode(call, result) })
      end
    end

    def as_list(results, count)
      unless results.is_a?(Array)
        raise Unfit, "a vectorized function must return a list, not #{results.class}"
      end
      return results if results.size == count

      raise Unfit, "the function took a list of #{count} and returned one of #{results.size}"
    end

    # NAME is a method at the top of the file, or one of a constant, as in `Model.predict`.
    def load_function
      path = File.expand_path(FILE)
      # `require` takes a file with a name such as thread.rb for the one that is built in.
      error = attempt { require(path) || $LOADED_FEATURES.include?(path) || load(path) }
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
