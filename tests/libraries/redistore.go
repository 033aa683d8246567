// Gorilla's sessions, stored by redistore. usage: go run redistore.go PORT
package main

import (
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/boj/redistore"
	"github.com/gomodule/redigo/redis"
	"github.com/gorilla/sessions"
)

func must[T any](value T, err error) T {
	expect("the error", nil, err)
	return value
}

func expect(what string, expected, actual any) {
	if expected != actual {
		log.Panicf("%s: expected %v, got %v", what, expected, actual)
	}
}

func main() {
	store := must(redistore.NewRediStore(10, "tcp", "127.0.0.1:"+os.Args[1], "", []byte("test")))
	defer store.Close()
	server := store.Pool.Get()
	defer server.Close()

	cookie := ""
	visit := func(maxAge int) *sessions.Session {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set("Cookie", cookie)
		session := must(store.Get(request, "session"))
		visits, _ := session.Values["visits"].(int)
		session.Values["visits"] = visits + 1
		session.Options.MaxAge = maxAge
		expect("saving", nil, session.Save(request, response))
		if maxAge > 0 {
			cookie = response.Header().Get("Set-Cookie")
		}
		return session
	}

	key := "session_" + visit(60).ID
	expect("the second visit", 2, visit(60).Values["visits"])
	ttl := must(redis.Int(server.Do("TTL", key)))
	expect("expires in a minute", true, 50 < ttl && ttl <= 60)
	expect("the last visit", 3, visit(-1).Values["visits"])
	expect("stored after logout", false, must(redis.Bool(server.Do("EXISTS", key))))
	expect("a visit with the old cookie", 1, visit(60).Values["visits"])
}
