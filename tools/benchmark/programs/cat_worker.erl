%% A poolboy worker that owns one `cat`: a line goes in and a line comes back.
-module(cat_worker).
-behaviour(gen_server).
-export([start_link/1, init/1, handle_call/3, handle_cast/2]).

start_link(_Args) ->
    gen_server:start_link(?MODULE, [], []).

init([]) ->
    {ok, open_port({spawn_executable, os:find_executable("cat")}, [binary, {line, 4096}])}.

handle_call(Request, _From, Port) ->
    port_command(Port, [Request, $\n]),
    receive
        {Port, {data, {eol, Reply}}} -> {reply, Reply, Port}
    end.

handle_cast(_Message, Port) ->
    {noreply, Port}.
