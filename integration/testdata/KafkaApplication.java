import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** Kafka's own client, at its defaults. It takes the broker's address, and answers each command with a list of records. */
public class KafkaApplication {
    public record Header(String name, byte[] value) {}

    public record Entry(int partition, byte[] key, byte[] value, List<Header> headers) {}

    public record Command(String action, String topic, String group, int count, List<Entry> records) {}

    static String broker;
    static KafkaProducer<byte[], byte[]> plain, transactional;

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        broker = args[0];
        plain = producer(Map.of());
        transactional = producer(Map.of("transactional.id", UUID.randomUUID().toString(), "transaction.timeout.ms", 600_000));
        transactional.initTransactions();
        var json = new ObjectMapper();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            System.out.println(json.writeValueAsString(obey(json.readValue(line, Command.class))));
        }
    }

    static List<Entry> obey(Command command) throws Exception {
        switch (command.action) {
            case "send":
                return send(plain, command);
            case "begin":
                transactional.beginTransaction();
                return send(transactional, command);
            case "commit":
                transactional.commitTransaction();
                return List.of();
            case "abort":
                transactional.abortTransaction();
                return List.of();
            case "read committed":
                return readCommitted(command);
            case "consume":
                return consume(command);
            default:
                throw new IllegalArgumentException(command.action);
        }
    }

    static KafkaProducer<byte[], byte[]> producer(Map<String, Object> more) {
        return new KafkaProducer<>(settings(more), new ByteArraySerializer(), new ByteArraySerializer());
    }

    static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> more) {
        return new KafkaConsumer<>(settings(more), new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static Map<String, Object> settings(Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.put("bootstrap.servers", broker);
        return settings;
    }

    /** Returns the records with the partitions that the client chose. */
    static List<Entry> send(KafkaProducer<byte[], byte[]> producer, Command command) throws Exception {
        var sent = new ArrayList<Entry>();
        for (var entry : command.records) {
            var record = new ProducerRecord<>(command.topic, entry.key, entry.value);
            Objects.requireNonNullElse(entry.headers, List.<Header>of()).forEach(h -> record.headers().add(h.name, h.value));
            var answer = producer.send(record);
            producer.flush();
            sent.add(new Entry(answer.get().partition(), entry.key, entry.value, entry.headers));
        }
        return sent;
    }

    /** Waits for count records, and returns them with any others that the topic holds by then. */
    static List<Entry> readCommitted(Command command) {
        try (var consumer = consumer(Map.of("isolation.level", "read_committed"))) {
            var partitions = consumer.partitionsFor(command.topic).stream().map(p -> new TopicPartition(p.topic(), p.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var read = poll(consumer, command.count);
            consumer.endOffsets(partitions).forEach((partition, end) -> {
                while (consumer.position(partition) < end) {
                    consumer.poll(Duration.ofMillis(100)).forEach(record -> read.add(entry(record)));
                }
            });
            return read;
        }
    }

    /** Joins the group, takes count records or more, commits, and leaves. */
    static List<Entry> consume(Command command) {
        try (var consumer = consumer(Map.of("group.id", command.group))) {
            consumer.subscribe(List.of(command.topic));
            var read = poll(consumer, command.count);
            consumer.commitSync();
            return read;
        }
    }

    static List<Entry> poll(KafkaConsumer<byte[], byte[]> consumer, int count) {
        var read = new ArrayList<Entry>();
        for (var deadline = Instant.now().plusSeconds(180); read.size() < count && Instant.now().isBefore(deadline); ) {
            consumer.poll(Duration.ofMillis(100)).forEach(record -> read.add(entry(record)));
        }
        return read;
    }

    static Entry entry(ConsumerRecord<byte[], byte[]> record) {
        var headers = new ArrayList<Header>();
        record.headers().forEach(h -> headers.add(new Header(h.key(), h.value())));
        return new Entry(record.partition(), record.key(), record.value(), headers);
    }
}
