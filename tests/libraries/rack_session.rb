# frozen_string_literal: true

# Rack's sessions, stored by redis-rack. usage: ruby rack_session.rb PORT

URL = "redis://127.0.0.1:#{Integer(ARGV.shift)}/0"

require 'minitest/autorun'
require 'rack'
require 'rack/session/redis'

class RackSessionTest < Minitest::Test
  APP = lambda do |env|
    request = Rack::Request.new(env)
    request.session[:visits] = request.session[:visits].to_i + 1
    request.session_options[:renew] = true if request.path == '/login'
    request.session_options[:drop] = true if request.path == '/logout'
    [200, {}, [request.session[:visits].to_s]]
  end

  def setup
    @server = Redis.new(url: URL).tap(&:flushdb)
  end

  def visit(path = '/')
    response = Rack::MockRequest.new(@app).get(path, 'HTTP_COOKIE' => @cookie.to_s)
    @cookie = response['Set-Cookie']&.split(';')&.first || @cookie
    Integer(response.body)
  end

  def check_session(**options)
    @app = Rack::Session::Redis.new(APP, redis_server: "#{URL}/rack:session", **options)
    assert_equal [1, 2, 3], [visit, visit, visit]
    before = @server.keys
    assert_equal [4, 5], [visit('/login'), visit]
    assert_equal 1, @server.keys.size
    refute_equal before, @server.keys
    yield @server.ttl(@server.keys.first)
    visit('/logout')
    assert_empty @server.keys
    assert_equal 1, visit
  end

  def test_lasting_session
    check_session { |ttl| assert_equal(-1, ttl) }
  end

  def test_expiring_session
    check_session(expire_after: 60) { |ttl| assert_includes 50..60, ttl }
  end
end
