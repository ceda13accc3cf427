"""The parts of the Executor.

    workers   starts the pool, and turns a task into a call
    running   the pool's function: it sets a worker up, and runs tasks
    pickling  values as bytes, for both sides
    memory    large values in shared memory
    desk      hands descriptors between the caller and its workers
"""
