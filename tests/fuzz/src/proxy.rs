//! Any bytes from a client of the proxy, whose grant has one host. A mock network leads it to loopback.

use std::io::{self, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, LazyLock};

use ambit_policy::{Grant, HostPattern, Source};
use ambit_proxy::{EgressFilter, Network};

const HOST: &str = "open.example";
const ADDRESS: [u8; 4] = [203, 0, 113, 1];

/// Fails on anything but the granted host. Behind it is a server that reads all and then answers.
struct Mock(SocketAddr);

impl Network for Mock {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        assert_eq!(name, HOST);
        Ok(vec![ADDRESS.into()])
    }

    fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        assert_eq!(address, (ADDRESS, 80).into());
        TcpStream::connect(self.0)
    }
}

static PROXY: LazyLock<(TcpListener, EgressFilter)> = LazyLock::new(|| {
    let [listener, server] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut grant = Grant::default();
    let source = Source { file: "fuzz".into(), line: 1, column: 1 };
    grant.net.allow.push(HostPattern { host: HOST.into(), port: Some(80) }, source);
    let mut filter = EgressFilter::new(grant.into(), |refusal| drop(refusal.to_string()));
    filter.network = Arc::new(Mock(server.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
            let _ = stream.shutdown(Shutdown::Write).and_then(|()| io::copy(&mut stream, &mut io::sink()));
        }
    });
    (listener, filter)
});

pub fn check(bytes: &[u8]) {
    let (listener, filter) = &*PROXY;
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(bytes).and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
    ambit_proxy::serve(listener.accept().unwrap().0, filter);
}
