# frozen_string_literal: true

module ProcpoolRunner
  MAX_SUMMARY = 1000
  MAX_TRACEBACK = 8000

  # A request or a result of the wrong form. It has no traceback worth showing.
  class Unfit < StandardError; end

  # Turns requests into values, and results and errors into bytes.
  module Codec
    FORM = DATA == 'json' ? 'JSON' : DATA
    RESULT = { 'text' => 'text or JSON', 'bytes' => 'bytes, text or JSON' }.fetch(DATA, FORM)
    RUNNER_FRAME = /^\tfrom (#{Regexp.escape(File.dirname(__FILE__))}|<internal:)/

    module_function

    def decode(request)
      return request if DATA == 'bytes'

      text = request.force_encoding(Encoding::UTF_8)
      raise EncodingError, 'it is not valid UTF-8' unless text.valid_encoding?
      return text if DATA == 'text'

      JSON.parse(text.start_with?("\uFEFF") ? text[1..] : text)
    rescue JSON::JSONError, EncodingError => e
      raise Unfit, "the request is not #{FORM} (see --data): #{e.message.scrub[0, MAX_SUMMARY]}"
    end

    # A result that is not of the kind that --data names gives the call a type of its own.
    # Any String passes for bytes.
    def encode(call, value, json_ending = '')
      return DATA == 'text' ? utf8(value) : value if DATA != 'json' && value.is_a?(String)

      call.reply_type ||= 'application/json' unless DATA == 'json'
      JSON.generate(plain?(value) ? value : plain(value, 'result')) << json_ending
    rescue JSON::JSONError, EncodingError, TypeError, SystemStackError => e
      raise Unfit, "the result is not #{RESULT}: #{e.message}"[0, MAX_SUMMARY]
    end

    def utf8(string)
      unlabelled = [Encoding::BINARY, Encoding::US_ASCII].include?(string.encoding)
      text = unlabelled ? string.dup.force_encoding('UTF-8') : string.encode('UTF-8')
      text.valid_encoding? ? text : raise(EncodingError, 'it is not valid UTF-8')
    end

    def plain?(value)
      case value
      when Hash then plain?(value.values)
      when Array then value.all? { |item| plain?(item) }
      when String, Symbol, Integer, true, false, nil then true
      when Float then value.finite?
      end
    end

    # Left alone, the json library would turn a Set into the string "#<Set: {1}>".
    # `place` names the value in an error.
    def plain(value, place)
      return value if plain?(value) || own_to_json?(value)

      case value
      when Hash then value.to_h { |key, item| [key, plain(item, "#{place}[#{key.inspect}]")] }
      when Array then value.each_with_index.map { |item, index| plain(item, "#{place}[#{index}]") }
      when Float then raise TypeError, "JSON has no #{value}, at #{place}"
      else plain(convert(value, place), place)
      end
    end

    # ActiveSupport's is in front of the json library's, and hands over to it.
    def own_to_json?(value)
      method = value.class.instance_method(:to_json)
      method = method.super_method while method.owner.name&.start_with?('ActiveSupport::ToJson')
      !method.owner.name&.start_with?('JSON::')
    end

    def convert(value, place)
      return value.as_json if value.respond_to?(:as_json) # As Rails does.

      case value.class.ancestors.map(&:name) & %w[Struct Data Time Date]
      in ['Struct' | 'Data'] then value.to_h
      in ['Time'] then value.strftime(value.utc? ? '%FT%T.%LZ' : '%FT%T.%L%:z')
      in ['Date'] then value.iso8601
      else raise TypeError, "JSON has no #{value.class}, at #{place}"
      end
    end

    # A line that sums the error up, and then the backtrace.
    def describe(error)
      return error.message if error.is_a?(Unfit)

      summary = "#{error.class}: #{error.message.scrub[/.*/]}"[0, MAX_SUMMARY]
      error.backtrace ? "#{summary.b}\n#{backtrace(error).b}" : summary
    end

    def backtrace(error)
      lines = error.full_message(highlight: false, order: :top).scrub.lines
      lines.grep_v(RUNNER_FRAME).join[0, MAX_TRACEBACK].chomp
    end
  end
end
