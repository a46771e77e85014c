package storeurl_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cmd/corral/internal/storeurl"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
)

// A certificate has its key, and the certificates of its issuers.
type certificate struct {
	parsed *x509.Certificate
	key    *ecdsa.PrivateKey
	chain  []byte // PEM
}

var (
	root      = newAuthority("root", nil)
	trusted   = newAuthority("intermediate", root) // as with a public authority, only the root is known beforehand
	untrusted = newAuthority("unknown", nil)
)

// TestMain names the root before any test runs, since Go reads SSL_CERT_FILE once.
func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "storeurl"))
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "root.pem")
	err := os.WriteFile(file, root.chain, 0o600)
	if err != nil {
		panic(err)
	}
	err = os.Setenv("SSL_CERT_FILE", file)
	if err != nil {
		panic(err)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newAuthority(name string, issuer *certificate) *certificate {
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	template.Subject.CommonName = name
	return sign(template, issuer)
}

// sign makes a certificate that is self-signed if issuer is nil.
func sign(template *x509.Certificate, issuer *certificate) *certificate {
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(24 * time.Hour)
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if issuer == nil {
		issuer = &certificate{parsed: template, key: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, issuer.parsed, key.Public(), issuer.key))
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return &certificate{must(x509.ParseCertificate(der)), key, append(chain, issuer.chain...)}
}

// issue returns a file with a certificate for host, and its key.
func (c *certificate) issue(t *testing.T, host string) string {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("needs SSL_CERT_FILE and 127.0.0.2")
	}
	template := &x509.Certificate{}
	template.Subject.CommonName = "server"
	ip := net.ParseIP(host)
	if ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	leaf := sign(template, c)
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(leaf.key))})
	file := filepath.Join(t.TempDir(), "server.pem")
	testserver.Must(t, os.WriteFile(file, append(leaf.chain, key...), 0o600))
	return file
}

func freePort(t *testing.T) string {
	t.Helper()
	_, port, _ := strings.Cut(testserver.FreeAddr(t), ":")
	return port
}

// tlsOptions make a Redis serve TLS on a second port, at 127.0.0.1 and 127.0.0.2.
func tlsOptions(port, file string) []string {
	return []string{
		"--bind", "127.0.0.1", "127.0.0.2", "--tls-port", port, "--tls-auth-clients", "no",
		"--tls-cert-file", file, "--tls-key-file", file,
	}
}

// tlsPrimary starts a Redis, and returns its TLS port.
func tlsPrimary(t *testing.T, file string) string {
	t.Helper()
	port := freePort(t)
	testserver.Redis(t, tlsOptions(port, file)...)
	return port
}

// tlsSentinel starts a sentinel, and returns its TLS port.
func tlsSentinel(t *testing.T, file, primary string) string {
	t.Helper()
	port := freePort(t)
	testserver.Monitor(t, primary, tlsOptions(port, file)...)
	return port
}

// wantPushes checks the connection of the subscription, which go-redis dials apart from the others.
func wantPushes(t *testing.T, url string) {
	t.Helper()
	s, closeStore, err := storeurl.Open(t.Context(), url)
	testserver.Must(t, err)
	defer closeStore()
	var listening atomic.Bool
	stop := s.Watch("corral:topic", func(notice store.Notice) { listening.Store(notice.Kind == store.Listening) })
	defer stop()
	testserver.Await(t, "the subscription", listening.Load)
}

// In these cases the URL names a dead host, 127.0.0.3, and then localhost, which announces a server.
var announcements = []struct {
	name      string
	announced string
	issuer    *certificate
	certified string
	accepted  bool
}{
	{"an address with its own certificate", "127.0.0.2", trusted, "127.0.0.2", true},
	{"an address with the certificate of the first host", "127.0.0.2", trusted, "127.0.0.3", true},
	{"an address with the certificate of a later host", "127.0.0.2", trusted, "localhost", true},
	{"an address with another name's certificate", "127.0.0.2", trusted, "other.test", false},
	{"an address with another address's certificate", "127.0.0.2", trusted, "127.0.0.1", false},
	{"an address with its own certificate from an unknown authority", "127.0.0.2", untrusted, "127.0.0.2", false},
	{"an address with a host's certificate from an unknown authority", "127.0.0.2", untrusted, "localhost", false},
	{"a name with its own certificate", "localhost", trusted, "localhost", true},
	{"a name with the certificate of the first host", "localhost", trusted, "127.0.0.3", false},
	{"a name with a certificate from an unknown authority", "localhost", untrusted, "localhost", false},
}

func wantVerdict(t *testing.T, url string, accepted bool) {
	t.Helper()
	if accepted {
		wantWorking(t, url)
		wantPushes(t, url)
		return
	}
	wantNoStart(t, url, "certificate is refused")
	wantWorking(t, url+"?skip_verify=true")
}

func TestAPrimaryIsVerifiedByWhatItsSentinelAnnounces(t *testing.T) {
	t.Parallel()
	for _, c := range announcements {
		t.Run(c.name, func(t *testing.T) {
			primary := c.announced + ":" + tlsPrimary(t, c.issuer.issue(t, c.certified))
			port := tlsSentinel(t, trusted.issue(t, "localhost"), primary)
			url := fmt.Sprintf("rediss+sentinel://127.0.0.3:%s,localhost:%[1]s/%s", port, testserver.MasterName)
			wantVerdict(t, url, c.accepted)
		})
	}
}

func TestEachSentinelIsVerifiedByItsOwnHost(t *testing.T) {
	t.Parallel()
	file := trusted.issue(t, "localhost")
	primary := "localhost:" + tlsPrimary(t, file)
	start := "rediss+sentinel://localhost:" + freePort(t) + ",127.0.0.2:"
	end := "/" + testserver.MasterName
	wantVerdict(t, start+tlsSentinel(t, trusted.issue(t, "127.0.0.2"), primary)+end, true)
	wantVerdict(t, start+tlsSentinel(t, file, primary)+end, false)
}

// A tlsCluster has a seed without slots, and one shard. Each announces its TLS port.
type tlsCluster struct {
	seed      *testserver.Server
	shard     *testserver.Server
	seedPort  string
	shardPort string
}

// newTLSCluster has the shard announced by host. Its certificates are for localhost.
func newTLSCluster(t *testing.T, host string) tlsCluster {
	t.Helper()
	file := trusted.issue(t, "localhost")
	start := func(port string) *testserver.Server {
		options := append(tlsOptions(port, file), "--cluster-enabled", "yes", "--cluster-announce-port", port)
		if net.ParseIP(host) != nil {
			options = append(options, "--cluster-announce-ip", host)
		} else {
			options = append(options, "--cluster-announce-hostname", host)
			options = append(options, "--cluster-preferred-endpoint-type", "hostname")
		}
		return testserver.Redis(t, options...)
	}
	c := tlsCluster{seedPort: freePort(t), shardPort: freePort(t)}
	c.seed = start(c.seedPort)
	c.shard = start(c.shardPort)
	c.shard.Do("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
	_, port, _ := strings.Cut(c.shard.Addr, ":")
	c.seed.Do("CLUSTER", "MEET", "127.0.0.1", port)
	for _, server := range []*testserver.Server{c.seed, c.shard} {
		testserver.Await(t, "the cluster to form", func() bool {
			info := fmt.Sprint(server.Do("CLUSTER", "INFO"))
			slots := fmt.Sprint(server.Do("CLUSTER", "SLOTS"))
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(slots, host+" "+c.shardPort)
		})
	}
	return c
}

func setCertificate(server *testserver.Server, file string) {
	server.Do("CONFIG", "SET", "tls-cert-file", file, "tls-key-file", file)
}

func TestAShardIsVerifiedByWhatItsClusterAnnounces(t *testing.T) {
	t.Parallel()
	clusters := map[string]tlsCluster{
		"127.0.0.2": newTLSCluster(t, "127.0.0.2"),
		"localhost": newTLSCluster(t, "localhost"),
	}
	for _, c := range announcements {
		cluster := clusters[c.announced]
		setCertificate(cluster.shard, c.issuer.issue(t, c.certified))
		t.Run(c.name, func(t *testing.T) {
			wantVerdict(t, fmt.Sprintf("rediss+cluster://127.0.0.3:%s,localhost:%[1]s", cluster.seedPort), c.accepted)
		})
	}
}

func TestEachSeedIsVerifiedByItsOwnHost(t *testing.T) {
	t.Parallel()
	cluster := newTLSCluster(t, "localhost")
	url := "rediss+cluster://localhost:" + freePort(t) + ",127.0.0.2:" + cluster.seedPort
	wantVerdict(t, url, false)
	setCertificate(cluster.seed, trusted.issue(t, "127.0.0.2"))
	wantVerdict(t, url, true)
}

func TestVerifyNodeHostHoldsAnAnnouncedAddressToItsOwnCertificate(t *testing.T) {
	t.Parallel()
	url := "rediss+cluster://localhost:" + newTLSCluster(t, "127.0.0.2").seedPort
	wantWorking(t, url)
	wantNoStart(t, url+"?tls_verify_node_host=true", "certificate is refused")
}
