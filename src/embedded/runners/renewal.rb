# frozen_string_literal: true

# Forks a template. forking.rb requires this, and the preload shim runs it in a Ruby program that it
# has frozen. Only Ruby's own fork gives the child new timers. The shim defines ProcpoolShim.
module ProcpoolRenewal
  # Libraries hook this method to hear of forks.
  HOOKED = Process.respond_to?(:_fork) ? :_fork : :fork
  TIMEOUT_THREADS = ['Timeout', 'Timeout stdlib thread'].freeze
  SPARE_THREAD_SECONDS = 4 # Ruby keeps one for 3.

  # As in cold workers, a generator that the program seeded draws the same numbers in each fork, and
  # any other gets a new seed.
  module Generators
    MOST_REPLAYED = 4 << 20 # Bytes. Each fork draws them again.

    class << self
      def prepare
        @unseeded = ObjectSpace.each_object(Random).select { |each| unseeded?(each) }
        return if unseeded?(Random)

        # A fork loses the global generator, whose state can only be set by drawing up to it.
        @seed = Random.seed
        @drawn = Random.new(@seed).bytes(MOST_REPLAYED).index(Random.bytes(16)) || 0
      end

      def renew
        @unseeded.each { |each| Random.instance_method(:initialize).bind_call(each) }
        return unless @seed

        Random.srand(@seed)
        Random.bytes(@drawn)
      end

      private

      # Ruby's own seeds have 128 bits.
      def unseeded?(generator) = generator.seed.bit_length.between?(97, 128) && !generator.frozen?
    end
  end

  # Or else the exit handlers of the first fork to exit would remove the template's temporary files
  # from under all the others. The supervisor removes them.
  module TemporaryFiles
    # The last handler to come is the first to run. Only the template's own folder is beside the
    # fork's: the program or its user may have chosen another.
    def self.prepare
      folder = ENV.fetch('TMPDIR', '')
      at_exit do
        own = ENV.fetch('TMPDIR', '')
        keep("#{folder}/") if own != folder && File.dirname(own) == File.dirname(folder)
      end
    end

    def self.keep(folder)
      { File => %i[unlink delete], Dir => %i[rmdir unlink delete] }.each do |owner, names|
        owner.singleton_class.prepend(Module.new do
          names.each do |name|
            define_method(name) do |*paths|
              paths.sum { |path| File.absolute_path(path).start_with?(folder) ? 0 : super(path) }
            end
          end
        end)
      end
    end
  end

  class << self
    # Puts a hook beneath all others, so that it is the nearest to the fork.
    def prepare
      # A fork would flush these too, but when the supervisor no longer keeps what comes.
      [$stdout, $stderr].each(&:flush)
      Generators.prepare
      TemporaryFiles.prepare
      @plain = Process.method(HOOKED)
      @plain = @plain.super_method until @plain.owner == Process.singleton_class
      Process.singleton_class.remove_method(HOOKED)
      Process.define_singleton_method(HOOKED) { |&block| ProcpoolRenewal.plain_fork(&block) }
    end

    # The loop of shim/fork_server.hpp. It returns only in a worker, where the block has run before
    # any hook of the program's.
    def serve(&first_in_worker)
      @template = Process.pid
      @first_in_worker = first_in_worker
      while (child = fork_with_hooks)
        ProcpoolShim.await_order(child)
      end
    rescue StandardError => e
      warn e.full_message(highlight: false)
      raise
    ensure
      exit!(1) if Process.pid == @template # The program's exit handlers are for its workers.
    end

    def plain_fork(&block)
      return @plain.call(&block) unless @forking # It is one of the program's own.

      @forking = false
      ProcpoolShim.divert_fork
      @plain.call.tap { |child| enter_worker if child.to_i.zero? }
    end

    # Those that a fork does not miss: Ruby's timer, that of the library `timeout`, and spare ones.
    def renewed_threads
      timers + Thread.list.count { |thread| TIMEOUT_THREADS.include?(thread.name) } + occupy_spares
    end

    private

    def fork_with_hooks
      @forking = true
      Process.fork
    rescue SystemCallError => e
      raise if Process.pid != @template # It comes from a hook of the program's, in the worker.

      -e.errno
    end

    def enter_worker
      ProcpoolShim.enter_fork
      @first_in_worker&.call
      Generators.renew
    end

    def timers = (RUBY_VERSION.split('.').map(&:to_i) <=> [3, 3]).negative? ? 0 : 1
    def unknown_threads = [Dir.children('/proc/self/task').size - Thread.list.size - timers, 0].max

    # When a Thread ends, Ruby keeps the system's thread as a spare for the next. So new Threads
    # tell spares from the threads of a C library, and keep their number from changing.
    def occupy_spares
      sleepers = Array.new(unknown_threads) { Thread.new { sleep } }
      return sleepers.size if unknown_threads.zero?

      # One may not have become a spare yet. Only a library's outlasts this wait.
      sleepers.each(&:kill).each(&:join)
      (100 * SPARE_THREAD_SECONDS).times { sleep 0.01 if unknown_threads.positive? }
      0
    end
  end
end
