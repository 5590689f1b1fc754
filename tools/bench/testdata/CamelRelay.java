import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.Executors;
import org.apache.camel.Exchange;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.jms.JmsComponent;
import org.apache.camel.component.kafka.KafkaConstants;
import org.apache.camel.component.kafka.consumer.KafkaManualCommit;
import org.apache.camel.impl.DefaultCamelContext;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.jms.connection.CachingConnectionFactory;

/**
 * Moves messages between RabbitMQ, over AMQP 1.0, and Kafka. It settles only what the destination has confirmed, and gives up
 * order for speed. Each connection to its port names a lane in one line, and ends it with another.
 */
public class CamelRelay {
    static final int THREADS = 60; // RabbitMQ allows a connection 64 sessions
    static final List<String> HEADERS = List.of("tenant", "region", "tier", "schema", "trace");
    static final String BYTES = "org.apache.kafka.common.serialization.ByteArray";

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        var address = args[0].split(":");
        try (var server = new ServerSocket(Integer.parseInt(address[1]), 1, InetAddress.getByName(address[0]))) {
            while (true) {
                try (var socket = server.accept()) {
                    var commands = new BufferedReader(new InputStreamReader(socket.getInputStream()));
                    var lane = commands.readLine().split(" ");
                    move(URI.create(lane[0]), lane[1], URI.create(lane[2]), lane[3], commands);
                }
            }
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    static void move(URI from, String source, URI to, String destination, BufferedReader commands) throws Exception {
        var toKafka = to.getScheme().equals("kafka");
        var rabbit = toKafka ? from : to;
        var login = rabbit.getUserInfo().split(":");
        var connections = new CachingConnectionFactory(new JmsConnectionFactory(login[0], login[1],
                "amqp://" + rabbit.getHost() + ":" + rabbit.getPort() + "?jms.prefetchPolicy.all=64&amqp.vhost=vhost:" + rabbit.getPath().substring(1)));
        connections.setSessionCacheSize(THREADS);
        connections.setCacheConsumers(false);
        var senders = Executors.newFixedThreadPool(THREADS);
        try (var context = new DefaultCamelContext()) {
            context.setStreamCaching(false);
            var jms = JmsComponent.jmsComponent(connections);
            jms.setDestinationResolver((session, name, topic) -> session.createQueue("/queues/" + name));
            context.addComponent("jms", jms);
            RouteBuilder.addRoutes(context, routes -> {
                if (toKafka) {
                    routes.from("jms:queue:" + source + "?acknowledgementModeName=CLIENT_ACKNOWLEDGE&concurrentConsumers=" + THREADS)
                            .process(e -> keepHeaders(e, "Message-Id", e.getIn().getHeader("JMSMessageID", String.class).replaceFirst(".*:", "")))
                            .to("kafka:" + destination + "?brokers=" + to.getAuthority() + "&valueSerializer=" + BYTES + "Serializer"
                                    + "&requestRequiredAcks=all&enableIdempotence=true&lingerMs=1&producerBatchSize=262144&synchronous=true");
                    return;
                }
                routes.from("kafka:" + source + "?brokers=" + from.getAuthority() + "&groupId=" + source + "&valueDeserializer=" + BYTES + "Deserializer"
                                + "&isolationLevel=read_committed&batching=true&maxPollRecords=1024&pollTimeoutMs=20&batchingIntervalMs=20"
                                + "&autoCommitEnable=false&allowManualCommit=true&breakOnFirstError=true"
                                + "&kafkaManualCommitFactory=#class:org.apache.camel.component.kafka.consumer.DefaultKafkaManualCommitFactory")
                        .process(e -> {
                            var batch = e.getIn().getBody(List.class);
                            var last = (Exchange) batch.get(batch.size() - 1);
                            e.setProperty("commit", last.getIn().getHeader(KafkaConstants.MANUAL_COMMIT));
                        })
                        .split(routes.body()).executorService(senders).stopOnException()
                            .process(e -> {
                                if (e.getIn().getBody() instanceof Exchange record) {
                                    e.getIn().copyFrom(record.getIn());
                                }
                                keepHeaders(e, "message_id", text(e.getIn().getHeader("Message-Id")));
                            })
                            .to("jms:queue:" + destination + "?deliveryPersistent=true&jmsMessageType=Bytes")
                        .end()
                        .process(e -> e.getProperty("commit", KafkaManualCommit.class).commit());
            });
            context.start();
            commands.readLine();
        } finally {
            senders.shutdown();
            connections.destroy();
        }
    }

    static void keepHeaders(Exchange exchange, String idName, String id) {
        var headers = new HashMap<String, Object>();
        headers.put(idName, id);
        HEADERS.forEach(name -> headers.put(name, text(exchange.getIn().getHeader(name))));
        var body = exchange.getIn().getBody(byte[].class);
        var message = new org.apache.camel.support.DefaultMessage(exchange);
        message.setHeaders(headers);
        message.setBody(body);
        exchange.setIn(message);
    }

    static String text(Object header) {
        return header instanceof byte[] bytes ? new String(bytes, StandardCharsets.UTF_8) : header.toString();
    }
}
