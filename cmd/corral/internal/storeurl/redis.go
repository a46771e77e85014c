package storeurl

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral/store"
	"github.com/corral/corral/store/redisstore"
)

func openRedis(addr address, hooks []redis.Hook) (store.Store, func() error, error) {
	logging.Disable() // the cache reports what matters, once
	client, err := newClient(addr)
	if err != nil {
		return nil, nil, errors.New(strings.TrimPrefix(err.Error(), "redis: "))
	}
	for _, hook := range hooks {
		client.AddHook(hook)
	}
	s := redisstore.New(client)
	return s, func() error { return errors.Join(s.Close(), client.Close()) }, nil
}

// defaults are the options that a URL need not give: a call ends with its context, and a connection costs no more
// commands than it must.
var defaults = map[string]string{"context_timeout_enabled": "true", "dialer_retries": "1", "disable_identity": "true"}

func newClient(addr address) (redis.UniversalClient, error) {
	u, query := addr.url, addr.url.Query()
	for name, value := range defaults {
		query.Set(name, cmp.Or(query.Get(name), value))
	}
	for _, host := range addr.hosts[1:] {
		query.Add("addr", host)
	}
	u.RawQuery = query.Encode()

	switch addr.kind {
	case cluster:
		if db := strings.Trim(u.Path, "/"); db != "" && db != "0" {
			return nil, errors.New("a Cluster has no database to choose")
		}
		options, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		options.Dialer = verifyingDialer(options.TLSConfig, options.Addrs, options.DialTimeout)
		return redis.NewClusterClient(options), nil
	case sentinel:
		return newSentinelClient(*u)
	}
	options, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

// newSentinelClient takes the URL's user for the primary's, as in every other kind of URL. go-redis would take it for
// the sentinels'.
func newSentinelClient(u url.URL) (redis.UniversalClient, error) {
	query, user := u.Query(), u.User
	u.User = sentinelUser(query)
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	if !query.Has("master_name") {
		name, db, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
		query.Set("master_name", name)
		u.Path = "/" + db
	}
	u.RawQuery = query.Encode()

	options, err := redis.ParseFailoverURL(u.String())
	switch {
	case err != nil:
		return nil, err
	case options.MasterName == "":
		return nil, errors.New("name the primary, as in redis+sentinel://host:26379/mymaster")
	case options.ReplicaOnly || options.RouteByLatency || options.RouteRandomly:
		return nil, errors.New("a cache cannot use replicas: drop replica_only, route_by_latency and route_randomly")
	}
	if user != nil {
		options.Username = user.Username()
		options.Password, _ = user.Password()
	}
	options.Dialer = verifyingDialer(options.TLSConfig, options.SentinelAddrs, options.DialTimeout)
	return redis.NewFailoverClient(options), nil
}

func sentinelUser(query url.Values) *url.Userinfo {
	return url.UserPassword(query.Get("sentinel_username"), query.Get("sentinel_password"))
}

// replicaReads is a hook that sends GET in place of GETEX, with which the store makes a replica refuse its reads. The
// store then never finds GETEX missing, and so never tries DEL.
type replicaReads struct{}

func (replicaReads) DialHook(next redis.DialHook) redis.DialHook { return next }

func (replicaReads) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		usePlainGet(cmd)
		return next(ctx, cmd)
	}
}

func (replicaReads) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		usePlainGet(cmds...)
		return next(ctx, cmds)
	}
}

func usePlainGet(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if args := cmd.Args(); args[0] == "getex" {
			args[0] = "get"
		}
	}
}
