import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.*;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import org.springframework.kafka.support.TopicPartitionOffset;
import org.springframework.messaging.handler.annotation.SendTo;

/** Takes the caller's broker and the listener's. It asks at each quoted topic of its input, and prints the quoted answer. */
@EnableKafka
public class SpringKafkaRPC {
    static String listenersBroker;

    @KafkaListener(topics = "on.kafka")
    @SendTo
    public String price(String item) {
        return item + " costs 49";
    }

    @Bean
    static ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory() {
        var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
        factory.setConsumerFactory(consumers(listenersBroker));
        factory.setReplyTemplate(new KafkaTemplate<>(producers(listenersBroker)));
        return factory;
    }

    public static void main(String[] args) {
        try {
            listenersBroker = args[1];
            new AnnotationConfigApplicationContext(SpringKafkaRPC.class);
            var answers = new ContainerProperties(new TopicPartitionOffset("spring-answers", 1));
            var template = new ReplyingKafkaTemplate<>(producers(args[0]), new KafkaMessageListenerContainer<>(consumers(args[0]), answers));
            template.setDefaultReplyTimeout(Duration.ofMinutes(3)); // the default of 5 s is too short for a busy test machine
            template.start();
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                var answer = template.sendAndReceive(new ProducerRecord<>(line.replace("\"", ""), "lamp")).get();
                System.out.println('"' + answer.value() + '"');
            }
        } catch (Exception e) {
            e.printStackTrace();
        }
        System.exit(1);
    }

    static ProducerFactory<String, String> producers(String broker) {
        return new DefaultKafkaProducerFactory<>(Map.of("bootstrap.servers", broker), new StringSerializer(), new StringSerializer());
    }

    static ConsumerFactory<String, String> consumers(String broker) {
        return new DefaultKafkaConsumerFactory<>(Map.of("bootstrap.servers", broker, "group.id", "spring", "auto.offset.reset", "earliest"),
                new StringDeserializer(), new StringDeserializer());
    }
}
