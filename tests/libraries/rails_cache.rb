# frozen_string_literal: true

# Rails' RedisCacheStore. usage: ruby rails_cache.rb PORT

URL = "redis://127.0.0.1:#{Integer(ARGV.shift)}/0"

require 'active_support'
require 'active_support/cache/redis_cache_store'
require 'active_support/core_ext'
require 'minitest/autorun'

class RailsCacheTest < Minitest::Test
  MANY = (0...30).to_h { |number| ["key-#{number}", number] }

  def namespace = nil
  def ttl(key) = @server.ttl([namespace, key].compact.join(':'))

  # By default the store logs an error, and answers as if the key were absent.
  def new_cache
    error_handler = ->(exception:, **) { raise exception }
    ActiveSupport::Cache.lookup_store(:redis_cache_store, url: URL, namespace:, error_handler:)
  end

  def setup
    @server = Redis.new(url: URL).tap(&:flushdb)
    @cache = new_cache
  end

  def test_values
    assert @cache.write('a', { first: 1 }, unless_exist: true, expires_in: 60)
    refute @cache.write('a', 'second', unless_exist: true)
    assert_equal({ first: 1 }, @cache.fetch('a') { 'third' })
    assert_includes 50..60, ttl('a')
    assert @cache.delete('a')
    refute @cache.exist?('a')
    assert @cache.write('brief', 1, expires_in: 0.1)
    sleep 0.3
    assert_equal(-2, ttl('brief'))
  end

  def test_many
    @cache.write_multi(MANY)
    assert_equal MANY, @cache.read_multi(*MANY.keys, 'absent')
    assert_equal 10, @cache.delete_multi(MANY.keys.first(10))
    @cache.delete_matched('key-1*')
    assert_equal MANY.keys.last(10), @cache.read_multi(*MANY.keys).keys
    assert_equal(MANY, @cache.fetch_multi(*MANY.keys, expires_in: 60) { |key| MANY[key] })
    assert_includes 50..60, ttl('key-0')
  end

  def test_clear
    @server.set('other', 'kept')
    @cache.write_multi(MANY)
    @cache.clear
    assert_equal namespace ? ['other'] : [], @server.keys
  end

  def test_counter
    threads = Array.new(8) do
      Thread.new(new_cache) { |cache| Array.new(25) { cache.increment('hits', 1, expires_in: 60) } }
    end
    assert_equal [*1..200], threads.flat_map(&:value).sort
    assert_equal 190, @cache.decrement('hits', 10)
    assert_includes 1..60, ttl('hits')
  end
end

class NamespacedRailsCacheTest < RailsCacheTest
  def namespace = 'app'
end
