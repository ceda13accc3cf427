%% poolboy behind a Unix socket, with just enough RESP to answer `CALL pool request`.
-module(poolboy_server).
-export([main/1]).

main([Path, Size]) ->
    {ok, _} = poolboy:start_link([{name, {local, pool}}, {worker_module, cat_worker},
                                  {size, list_to_integer(Size)}, {max_overflow, 0}]),
    %% An active socket stays in the poll set, which saves system calls on every request.
    {ok, Listener} = gen_tcp:listen(0, [{ifaddr, {local, Path}}, binary, {active, true},
                                        {backlog, 128}, {buffer, 65536}]),
    spawn(fun() -> accept(Listener) end),
    timer:sleep(infinity).

accept(Listener) ->
    {ok, Socket} = gen_tcp:accept(Listener),
    spawn(fun() -> accept(Listener) end),
    serve(Socket, <<>>).

%% All the commands of one read are answered with one write.
serve(Socket, Unparsed) ->
    receive
        {tcp, Socket, Data} ->
            {Replies, Rest} = answer_all(<<Unparsed/binary, Data/binary>>, []),
            gen_tcp:send(Socket, Replies),
            serve(Socket, Rest);
        {tcp_closed, Socket} ->
            ok
    end.

answer_all(Bytes, Replies) ->
    case command(Bytes) of
        {Words, Rest} -> answer_all(Rest, [answer(Words) | Replies]);
        incomplete -> {lists:reverse(Replies), Bytes}
    end.

%% No deadlines, which spares poolboy the timers that procpool keeps.
answer([<<"CALL">>, _Pool, Request]) ->
    Call = fun(Worker) -> gen_server:call(Worker, Request, infinity) end,
    Reply = poolboy:transaction(pool, Call, infinity),
    [$$, integer_to_binary(byte_size(Reply)), <<"\r\n">>, Reply, <<"\r\n">>];
answer(_) ->
    <<"-ERR unknown command\r\n">>.

command(<<$*, Bytes/binary>>) ->
    case number(Bytes, 0) of
        {Count, Rest} -> words(Count, Rest, []);
        incomplete -> incomplete
    end;
command(<<>>) ->
    incomplete.

words(0, Rest, Words) ->
    {lists:reverse(Words), Rest};
words(Count, <<$$, Bytes/binary>>, Words) ->
    case number(Bytes, 0) of
        {Size, Body} when byte_size(Body) >= Size + 2 ->
            <<Word:Size/binary, "\r\n", Rest/binary>> = Body,
            words(Count - 1, Rest, [Word | Words]);
        _ ->
            incomplete
    end;
words(_, <<>>, _) ->
    incomplete.

number(<<"\r\n", Rest/binary>>, N) -> {N, Rest};
number(<<D, Rest/binary>>, N) when D >= $0, D =< $9 -> number(Rest, N * 10 + D - $0);
number(_, _) -> incomplete.
