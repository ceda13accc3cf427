# frozen_string_literal: true

require 'io/wait' unless IO.method_defined?(:wait_readable)

module ProcpoolRunner
  # What the runner knows of a call that has not been answered. A rejection, which is
  # "STATUS MESSAGE", is the answer whatever the function does next.
  Call = Struct.new(:number, :request, :about, :cancel, :rejection, :reply_type, :sent_type) do
    def message(kind, body) = "#{kind} #{number} #{body.bytesize}\n#{body.b}"

    # A part or the reply, after its type if that is new.
    def content(kind, body)
      return message(kind, body) if reply_type.nil? || reply_type == sent_type

      self.sent_type = reply_type
      message('type', reply_type) << message(kind, body)
    end

    # The result is the reply, or an exception.
    def answer(result, error_kind = 'error')
      return message('reject', rejection) if rejection
      return message(error_kind, Codec.describe(result)) if result.is_a?(Exception)

      content('reply', result)
    end
  end

  # Unwinds a function that rejected its call. Its own bare `rescue` lets this through.
  class Rejected < Exception; end # rubocop:disable Lint/InheritException

  # One file of a form.
  Upload = Struct.new(:name, :data)

  # What a function gets as `call`.
  class CallArgument
    attr_reader :id, :caller, :params, :headers

    def initialize(call)
      @call = call
      about = JSON.parse(Codec.utf8(call.about || '{}'))
      @id = about.fetch('id', '')
      @caller = about['caller']
      @params = about.fetch('params', {})
      @headers = about.fetch('headers', {})
      @repeats = about.fetch('repeats', {})
      @files = {} # All those of each field.
      about['files']&.each do |file|
        data = file['data'].unpack1('m')
        data = call.request.b + data if @files.empty? # The first file begins with the request.
        (@files[file['field']] ||= []) << Upload.new(file['name'], data)
      end
    end

    def files = @files.transform_values(&:first)
    def all(name) = @files[name.to_s]&.dup || [*params[name.to_s], *@repeats[name.to_s]]
    def inspect = "#<call #{id}>"

    def cancelled
      Channel.look
      !@call.cancel.nil?
    end
    alias cancelled? cancelled

    def reply_type = @call.reply_type

    def reply_type=(text)
      unless text.nil? || text.is_a?(String)
        raise TypeError, "call.reply_type must be a String, not #{text.class}"
      end

      @call.reply_type = text
    end

    def reject(message, code = 400, status: code)
      unless status.is_a?(Integer) && status.between?(400, 499)
        raise ArgumentError, "the status of a rejection must be 400 to 499, not #{status.inspect}"
      end

      @call.rejection ||= "#{status} #{message.to_s[0, MAX_SUMMARY]}"
      raise Rejected unless MODE == 'vectorized' # There the other calls of the list go on.
    end
  end

  # Keeps descriptors 3 to 5 from the children that the function forks. Ruby 3.0 never calls it.
  module CloseInFork
    def _fork = super.tap { |pid| Channel.close_in_fork if pid.zero? }
  end

  # The worker's side of the second tagged framing: calls come in, and their answers go out.
  module Channel
    REQUESTS = IO.new(3, 'rb')
    ANSWERS = IO.new(4, 'wb')
    MEMORY = IO.new(5, 'wb')
    ATOMIC_WRITE = 4096
    LOOK_INTERVAL = 0.001 # Seconds. A call that looks for its cancel more often pays nothing.

    @running = {}
    @batches = [] # Not yet started.
    @batch = []
    @batch_size = 1
    @reading = Mutex.new # Any thread of the function's may look.
    @next_look = 0

    class << self
      def open
        adopt
        Process.singleton_class.prepend(CloseInFork)
      end

      def close_in_fork
        [REQUESTS, ANSWERS, MEMORY].each(&:close) unless @may_be_template
      end

      # --preload forks its workers in the block, and those do need the descriptors.
      def greet(features)
        leave_if_fork
        @may_be_template = true
        yield
        @may_be_template = false
        adopt
        trap('WINCH') { write_stacks }
        ANSWERS.write("#{['ready 2 stacks', *features].join(' ')}\n")
      end

      # Ruby 3.3 and later remember the pid, and so miss a fork that is made by C.
      def in_fork?
        parent = Process.ppid
        parent != @parent && (parent == @pid || Process.pid != @pid)
      end

      # Waits for one. A lone call is a batch of one.
      def next_batch
        @reading.synchronize do
          nil while @batches.empty? && read_message
          @batches.shift
        end
      end

      # Lets a busy call learn of its cancel.
      def look
        now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
        return if now < @next_look || in_fork?

        @next_look = now + LOOK_INTERVAL
        Thread.handle_interrupt(Object => :never) { read_what_is_there }
      end

      def finish(calls, answers)
        leave_if_fork
        calls.each { |call| @running.delete(call.number) }
        flush_prints
        ANSWERS.write(answers)
      end

      # Timeout, or a trap that raises, can interrupt a generator in the middle of this.
      def send_part(message)
        leave_if_fork
        return ANSWERS.write(message) if message.bytesize <= ATOMIC_WRITE

        begin
          @writer = Thread.new { ANSWERS.write(message) }
          @writer.join
        ensure
          await_writer
        end
      end

      private

      # For `procpool stack`. One write, so that the supervisor never sees half of it.
      def write_stacks
        stacks = Thread.list.map do |thread|
          frames = (thread.backtrace || []).map { "  #{_1}\n".b }
          name = thread.name || Thread.list.index(thread)
          "thread #{name}, innermost call first:\n".b + frames.join
        end
        MEMORY.syswrite(stacks.join.byteslice(0, 65_536))
      rescue IOError, SystemCallError
        nil # This is a fork of the function's.
      end

      def adopt
        [REQUESTS, ANSWERS, MEMORY].each { |channel| channel.close_on_exec = true }
        ANSWERS.sync = true
        @pid = Process.pid
        @parent = Process.ppid
      end

      # A fork that comes back to the runner would answer its parent's calls.
      def leave_if_fork
        return unless in_fork?

        flush_prints
        exit!(0)
      end

      # Before an answer, so that the log can tell which call printed.
      def flush_prints
        $stdout.flush
      rescue IOError, SystemCallError, NoMethodError
        nil # The function has closed or replaced it.
      end

      def await_writer
        @writer&.join
      ensure
        await_writer if @writer&.alive?
      end

      def read_what_is_there
        return unless @reading.try_lock

        begin
          nil while REQUESTS.wait_readable(0) && read_message
        ensure
          @reading.unlock
        end
      end

      # False at the end.
      def read_message
        kind, number, length = REQUESTS.gets("\n")&.split
        body = length && REQUESTS.read(length.to_i)
        return false unless body && body.bytesize == length.to_i

        case kind
        when 'call' then take(Call.new(number, body, @about))
        when 'about' then @about = body
        when 'batch' then @batch_size = number.to_i
        when 'cancel' then @running[number]&.cancel = body # It may have crossed with the answer.
        end
        true
      end

      def take(call)
        @about = nil
        @batch << (@running[call.number] = call)
        return if @batch.size < @batch_size

        @batches << @batch
        @batch = []
        @batch_size = 1
      end
    end
  end
end
