# frozen_string_literal: true

# Runs runner.rb as a template: the function loads once, and each worker is a fork.
#
# It takes the runner's arguments. The shim talks to the supervisor and sets each fork up;
# shim/fork_server.hpp describes the steps that are called here.

require_relative 'renewal'
require_relative 'runner'

# Ruby needs a gem to call C, and the function's Gemfile may not have that. So the shim defines
# ProcpoolShim when it gets this signal, which is `freeze_signal` in shim_protocol.hpp.
Process.kill(53, Process.pid)

ProcpoolRunner.main do
  ProcpoolRenewal.prepare
  ProcpoolShim.block_signals
  ProcpoolRenewal.serve { ProcpoolShim.report_fork }
end
