# frozen_string_literal: true

require_relative 'renewal'
require_relative 'runner'

# Runs runner.rb as a template: the function loads once, and each worker is a fork.
#
# It takes the runner's arguments. worker/preload/shim_protocol.hpp describes what it says to the
# supervisor. All the judging is done there.
module ProcpoolTemplate
  CONTROL_FD = 41
  REOPEN = -1
  ORDER_LAYOUT = 'Z4096Z4096a24Qa3072Qa8192i*'
  LONGEST_ORDER = 1 << 16
  ROOM_FOR_ENCLOSURES = 256

  # The library `fcntl` lacks some of these, and is a gem whose version a Gemfile may choose.
  F_GETFL = 3
  F_SETFL = 4
  F_SETOWN = 8
  F_SETSIG = 10
  O_ASYNC = 0x2000
  O_ACCMODE = 3
  PROT_READ = 1
  MAP_SHARED_FIXED = 0x11

  # As in sandbox/kernel_protocol.hpp.
  OWN_PID = 0x7e570001
  OWN_GROUP = 0x7e570002
  SETSID_KEY = 0x7e570003
  LANDLOCK_RESTRICT_SELF = 446
  SET_FILTER = ALL_THREADS = 1

  CallNumbers = Struct.new(:setsid, :seccomp, :memfd_create, :mprotect, :pwrite, :mmap)

  SharedMemory = Struct.new(:numbers, :mappings) do
    def copy
      return if mappings.empty?

      file = IO.for_fd(syscall(numbers.memfd_create, +'procpool-copy', 0))
      mappings.each_slice(4) { |mapping| copy_into(file.fileno, *mapping) }
      file.close
    end

    def copy_into(file, address, length, offset, protection)
      syscall(numbers.mprotect, address, length, PROT_READ)
      written = syscall(numbers.pwrite, file, address, length, offset)
      raise "the template's shared memory could not be copied" if written < length

      syscall(numbers.mmap, address, length, protection, MAP_SHARED_FIXED, file, offset)
    end
  end

  Sandbox = Struct.new(:numbers, :code, :ruleset) do
    def enter_domain = syscall(LANDLOCK_RESTRICT_SELF, ruleset.fileno, 0)
    def setsid = syscall(numbers.setsid, SETSID_KEY)

    def apply_filter
      own = { OWN_PID => Process.pid, OWN_GROUP => -Process.pid }
      words = code.unpack('i*').map { |word| own.fetch(word, word) }.pack('i*')
      program = [code.bytesize / 8, words].pack('L!P')
      stray = syscall(numbers.seccomp, SET_FILTER, ALL_THREADS, [program].pack('P').unpack1('J'))
      raise 'a thread could not be confined' unless stray.zero?
    end
  end

  # Each change is a descriptor, and the enclosure that replaces it or REOPEN.
  Order = Struct.new(:variables, :sandbox, :memory, :changes, :enclosures, :whole) do
    def report = enclosures[0]
    def kill_pipe = enclosures[1, 2]

    # The report last.
    def close = enclosures.reverse_each(&:close)

    def complain(what, error)
      report.syswrite("cannot #{what}: #{error.message}")
    rescue SystemCallError
      nil # Nobody wants this fork any more.
    end
  end

  class << self
    def main
      borrow(CONTROL_FD).close_on_exec = true
      ProcpoolRunner.main { serve }
    end

    private

    def borrow(descriptor) = IO.for_fd(descriptor, autoclose: false)

    # Returns only in a worker.
    def serve
      template = Process.pid
      freeze_template
      nil until fork_for(receive_order)
    rescue StandardError => e
      warn e.full_message(highlight: false)
      raise
    ensure
      exit!(1) if Process.pid == template # The function's exit handlers are for its workers.
    end

    def freeze_template
      require 'socket' # Only now, so that the file's Gemfile can choose the versions that it needs.
      @control = UNIXSocket.for_fd(CONTROL_FD)
      ProcpoolRenewal.prepare
      # Some libraries end their threads at a fork, so the supervisor counts them after this one.
      await(ProcpoolRenewal.fork { exit!(0) })
      Dir.children('/proc/self/fd').map(&:to_i).sort.each { |descriptor| describe(descriptor) }
      @control.send("f #{Process.pid} #{ProcpoolRenewal.renewed_threads}", 0)
    end

    def describe(descriptor)
      name = File.readlink("/proc/self/fd/#{descriptor}")
      io = borrow(descriptor)
      file = io.stat
      numbers = [descriptor, io.fcntl(F_GETFL), file.mode, file.dev, file.ino, file.rdev]
      @control.send("d #{numbers.join(' ')} #{name.b}", 0)
    rescue Errno::ENOENT, ArgumentError
      nil # It was the listing's own, or is one that Ruby reserves and makes anew in a fork.
    end

    def receive_order
      body, _, flags, rights =
        @control.recvmsg(LONGEST_ORDER, 0, ROOM_FOR_ENCLOSURES, scm_rights: true)
      exit!(0) unless rights
      parse_order(body, rights.unix_rights, flags.nobits?(Socket::MSG_CTRUNC))
    end

    def parse_order(body, enclosures, whole)
      directory, home, numbers, length, code, count, mappings, *changes = body.unpack(ORDER_LAYOUT)
      variables = { 'TMPDIR' => directory, 'HOME' => home }.reject { |_, value| value.empty? }
      numbers = CallNumbers.new(*numbers.unpack('i*'))
      sandbox = Sandbox.new(numbers, code[0, 8 * length], enclosures.last) if length.positive?
      memory = SharedMemory.new(numbers, mappings.unpack("Q#{4 * count}"))
      Order.new(variables, sandbox, memory, changes.each_slice(2), enclosures, whole)
    end

    # True in the worker.
    def fork_for(order)
      raise Errno::EMFILE unless order.whole

      confine = -> { order.sandbox&.enter_domain }
      between = ProcpoolRenewal.fork_worker(confine) { become_worker(order) }
      await(between) unless between.zero?
      between.zero?
    rescue SystemCallError => e
      raise if @control.closed? # It comes from a hook of the program's, in the worker.

      order.complain('fork the template', e)
      false
    ensure
      order.close
    end

    def await(child)
      Process.wait(child)
    rescue Errno::ECHILD
      nil # A handler of SIGCHLD was quicker.
    end

    def become_worker(order)
      (order.sandbox || Process).setsid
      arm_kill_pipe(order.kill_pipe)
      order.sandbox&.apply_filter
      @control.close
      order.changes.each do |descriptor, source|
        source == REOPEN ? open_again(descriptor) : replace(descriptor, order.enclosures[source])
      end
      order.memory.copy
      ENV.update(order.variables)
      order.report.syswrite(Process.pid.to_s)
      order.close
    rescue StandardError => e
      order.complain('set up a fork', e)
      exit!(127)
    end

    # As in kill_pipe_linux.hpp.
    def arm_kill_pipe(ends)
      ends.each do |io|
        io.fcntl(F_SETOWN, -Process.pid)
        io.fcntl(F_SETSIG, Signal.list['KILL'])
        io.fcntl(F_SETFL, O_ASYNC)
      end
    end

    def replace(descriptor, other)
      io = borrow(descriptor)
      close_on_exec = io.close_on_exec?
      other.fcntl(F_SETFL, io.fcntl(F_GETFL))
      io.reopen(other).close_on_exec = close_on_exec
    end

    # Or else all forks would have one offset, and the same locks.
    def open_again(descriptor)
      mode = borrow(descriptor).fcntl(F_GETFL) & O_ACCMODE
      File.open("/proc/self/fd/#{descriptor}", mode) do |again|
        again.sysseek(borrow(descriptor).sysseek(0, :CUR))
        replace(descriptor, again)
      end
    end
  end
end

ProcpoolTemplate.main
