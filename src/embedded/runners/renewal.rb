# frozen_string_literal: true

# Forks a template. forking.rb requires this, and the preload shim runs it in a Ruby program that it
# has frozen. Ruby's own fork gives the child new timers and a new seed.
module ProcpoolRenewal
  # Libraries hook this method to hear of forks.
  HOOKED = Process.respond_to?(:_fork) ? :_fork : :fork
  TIMEOUT_THREADS = ['Timeout', 'Timeout stdlib thread'].freeze

  class << self
    # Puts a hook beneath all others, so that it is the first to run in a child.
    def prepare
      # A fork would flush these too, but when the supervisor no longer keeps what comes.
      [$stdout, $stderr].each(&:flush)
      @plain = Process.method(HOOKED)
      @plain = @plain.super_method until @plain.owner == Process.singleton_class
      Process.singleton_class.remove_method(HOOKED)
      Process.define_singleton_method(HOOKED) { |&block| ProcpoolRenewal.plain_fork(&block) }
    end

    def plain_fork(&block)
      first_in_child = @first_in_child
      @first_in_child = nil
      @plain.call(&block).tap { |child| first_in_child&.call if child.to_i.zero? }
    end

    # As fork(2). The block runs in the child, before any hook of the program's.
    def fork(&first_in_child)
      @first_in_child = first_in_child
      Process.fork || 0
    end

    # The worker is the child of a go-between that exits at once, so that the supervisor adopts it.
    def fork_worker(in_between)
      fork do
        in_between.call
        Process.exit!(0) unless @plain.call.to_i.zero?
        yield
      rescue SystemCallError => e
        warn e.message
        Process.exit!(127)
      end
    end

    # Those that are started anew in a fork: Ruby's timer, and that of the library `timeout`.
    def renewed_threads
      timers = (RUBY_VERSION.split('.').map(&:to_i) <=> [3, 3]).negative? ? 0 : 1
      timers + Thread.list.count { |thread| TIMEOUT_THREADS.include?(thread.name) }
    end
  end
end
